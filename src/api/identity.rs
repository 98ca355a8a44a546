//! Which node this machine is, and whether it belongs to the control plane at all.

use std::path::{Path, PathBuf};

use super::Error;
use super::kubeconfig::{self, KUBEADM_FOLDER, Stamp};

#[derive(Debug, Clone, PartialEq)]
pub struct Identity {
    pub name: String,
    /// Where the name came from, for a person to read.
    pub origin: String,
}

/// kubeadm keeps its files together, so a `kubelet.conf` beside our kubeconfig marks its folder.
fn kubeadm_folder(kubeconfigs: &[PathBuf]) -> Option<&Path> {
    let folders = kubeconfigs.iter().filter_map(|path| path.parent());
    folders.chain([Path::new(KUBEADM_FOLDER)]).find(|folder| folder.join("kubelet.conf").exists())
}

pub fn kubelet_kubeconfig(kubeconfigs: &[PathBuf]) -> Option<PathBuf> {
    kubeadm_folder(kubeconfigs).map(|folder| folder.join("kubelet.conf"))
}

/// The name in the kubelet's certificate, if it has one. A `kubelet.conf` that cannot be read is an
/// error: it may well name another node than the host name does.
pub fn certified(path: &Path) -> Result<(Stamp, Option<Identity>), Error> {
    let read = kubeconfig::client_certificate(&[path.to_owned()]).and_then(|(leaf, stamp)| {
        let name = leaf.map(|leaf| certified_name(&leaf, path)).transpose()?.flatten();
        let origin = format!("the kubelet's certificate in {}", path.display());
        Ok((stamp, name.map(|name| Identity { name, origin })))
    });
    read.map_err(|error| {
        Error::Identity(format!("cannot tell which node this is: {error}; --node-name would say"))
    })
}

pub fn host_name() -> Result<Identity, Error> {
    let host = nix::unistd::gethostname()
        .map_err(|error| Error::Identity(format!("cannot read the host name: {error}")))?;
    Ok(Identity { name: host.to_string_lossy().trim().to_lowercase(), origin: "the host name".into() })
}

fn certified_name(leaf: &[u8], path: &Path) -> Result<Option<String>, Error> {
    let (_, certificate) = x509_parser::parse_x509_certificate(leaf)
        .map_err(|_| Error::Identity(format!("the certificate in {} is damaged", path.display())))?;
    let mut names = certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok());
    Ok(names.find_map(|name| name.strip_prefix("system:node:")).map(str::to_owned))
}

/// On a control-plane node kubeadm writes `admin.conf` before `kubelet.conf`, in `init` and in `join`.
pub fn is_worker(kubeconfigs: &[PathBuf]) -> bool {
    kubeadm_folder(kubeconfigs).is_some_and(|folder| {
        let marks = [folder.join("admin.conf"), folder.join("manifests/kube-apiserver.yaml")];
        kubeconfigs.iter().chain(&marks).all(|path| matches!(path.try_exists(), Ok(false)))
    })
}
