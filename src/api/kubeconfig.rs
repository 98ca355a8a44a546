//! Finding and reading credentials. Nothing from inside a kubeconfig but its names, paths and
//! server may reach an error: the parser's own messages can quote the private key.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{AuthInfo, Cluster, Kubeconfig, KubeconfigError};
use x509_parser::pem::Pem;

use super::Error;
use super::proxy::{self, Proxy};
use crate::input::{InputError, Place, file, text};

pub const KUBEADM_FOLDER: &str = "/etc/kubernetes";
const LIMIT_MIB: u64 = 4;

pub fn admin() -> PathBuf {
    Path::new(KUBEADM_FOLDER).join("admin.conf")
}

/// The setting, else `KUBECONFIG`, else kubeadm's `admin.conf`.
pub fn locate(setting: Option<&Path>) -> Vec<PathBuf> {
    let variable = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let listed: Vec<_> =
        std::env::split_paths(&variable).filter(|path| !path.as_os_str().is_empty()).collect();
    match setting {
        Some(path) => vec![path.to_owned()],
        None if listed.is_empty() => vec![admin()],
        None => listed,
    }
}

/// Enough about some files to tell that one was changed, replaced, created or removed.
#[derive(Default)]
pub struct Stamp(Vec<(PathBuf, Option<[i128; 4]>)>);

impl Stamp {
    fn of(path: &Path) -> Option<[i128; 4]> {
        let file = path.metadata().ok()?;
        Some([file.ino().into(), file.len().into(), file.mtime().into(), file.mtime_nsec().into()])
    }

    fn add(&mut self, path: &Path) {
        self.0.push((path.to_owned(), Self::of(path)));
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.0.iter().any(|(ours, _)| ours == path)
    }

    pub fn holds(&self) -> bool {
        self.0.iter().all(|(path, stamp)| Self::of(path) == *stamp)
    }
}

/// The cluster and the user of the current context.
pub struct Credentials {
    cluster: Cluster,
    user: AuthInfo,
    place: Place,
    pub stamp: Stamp,
}

impl Credentials {
    /// Merges the files as kubectl does: the first to set something wins, and absent ones are skipped.
    pub fn read(paths: &[PathBuf]) -> Result<Self, Error> {
        let place = Place::named(text::join(paths.iter().map(|path| path.display()), ":"));
        let mut stamp = Stamp::default();
        let mut merged = None;
        for path in paths {
            stamp.add(path);
            if let Some(next) = parse(path).map_err(unusable)? {
                let earlier: Kubeconfig = merged.take().unwrap_or_default();
                merged = Some(earlier.merge(next).map_err(|error| unusable(place.error(error)))?);
            }
        }
        let merged =
            merged.ok_or_else(|| Error::Credentials(format!("kubeconfig {place} does not exist yet")))?;
        if merged.clusters.is_empty() && merged.auth_infos.is_empty() {
            return Err(Error::Credentials(format!("kubeconfig {place} is empty")));
        }
        let (cluster, user) = current(merged).map_err(|cause| unusable(place.error(cause)))?;
        for path in
            [&cluster.certificate_authority, &user.client_certificate, &user.client_key].into_iter().flatten()
        {
            stamp.add(Path::new(path));
        }
        Ok(Self { cluster, user, place, stamp })
    }

    /// The client's certificate chain in DER.
    pub fn client_certificates(&self) -> Result<Option<Vec<Vec<u8>>>, Error> {
        self.certificates(
            "client certificate",
            &self.user.client_certificate_data,
            &self.user.client_certificate,
        )
    }

    fn certificates(
        &self,
        what: &str,
        inline: &Option<String>,
        file: &Option<String>,
    ) -> Result<Option<Vec<Vec<u8>>>, Error> {
        let fault = |cause: String| unusable(self.place.error(format!("its {what} {cause}")));
        let pem = match (inline, file) {
            (Some(data), _) => {
                BASE64_STANDARD.decode(data.trim()).map_err(|_| fault("is not base64".into()))?
            }
            (None, Some(path)) => file::read(Path::new(path), LIMIT_MIB)
                .map_err(|error| fault(format!("{path}: {error}")))?
                .into_bytes(),
            (None, None) => return Ok(None),
        };
        let blocks = Pem::iter_from_buffer(&pem).map_while(Result::ok);
        let found: Vec<_> =
            blocks.filter(|block| block.label == "CERTIFICATE").map(|block| block.contents).collect();
        if found.is_empty() { Err(fault("holds no certificate".into())) } else { Ok(Some(found)) }
    }

    pub fn client_config(&self) -> Result<(kube::Config, Option<Proxy>), Error> {
        let fault = |cause: &str| unusable(self.place.error(cause));
        let server = self.cluster.server.as_deref().ok_or_else(|| fault("its cluster has no server"))?;
        let server = if server.contains("://") { server.to_owned() } else { format!("https://{server}") };
        let mut config = kube::Config::new(server.parse().map_err(|_| fault("its server is not a URL"))?);
        let Cluster { certificate_authority_data, certificate_authority, proxy_url, .. } = &self.cluster;
        config.root_cert =
            self.certificates("certificate authority", certificate_authority_data, certificate_authority)?;
        config.accept_invalid_certs = self.cluster.insecure_skip_tls_verify.unwrap_or(false);
        config.tls_server_name.clone_from(&self.cluster.tls_server_name);
        let proxy =
            proxy::choose(&config.cluster_url, proxy_url.as_deref(), &|name| std::env::var(name).ok())
                .map_err(fault)?;
        config.auth_info = self.user.clone();
        Ok((config, proxy))
    }

    /// Words an error from building the client, without a credential plugin's output.
    pub fn blame(&self, error: &kube::Error) -> Error {
        unusable(self.place.error(match error {
            kube::Error::Auth(_) => "its token file or credential plugin gave no credentials",
            _ => "its certificates or key cannot be loaded",
        }))
    }
}

fn unusable(error: InputError) -> Error {
    Error::Credentials(format!("kubeconfig {error}"))
}

fn parse(path: &Path) -> Result<Option<Kubeconfig>, InputError> {
    let place = Place::file(path);
    let source = match file::read(path, LIMIT_MIB) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.map_err(|error| place.error(error))?,
    };
    let mut config = Kubeconfig::from_yaml(&source).map_err(|error| {
        let line = if let KubeconfigError::Parse(error) = &error {
            error.location().map(|at| at.line())
        } else {
            None
        };
        line.map_or(place.clone(), |line| place.line(line as usize)).error("not valid YAML for a kubeconfig")
    })?;
    let authorities =
        config.clusters.iter_mut().flat_map(|named| &mut named.cluster).map(|c| &mut c.certificate_authority);
    let users = config.auth_infos.iter_mut().flat_map(|named| &mut named.auth_info).flat_map(|user| {
        let plugin = user.exec.as_mut().map(|exec| &mut exec.command);
        let plugin = plugin.filter(|command| command.as_ref().is_some_and(|command| command.contains('/')));
        [&mut user.client_certificate, &mut user.client_key, &mut user.token_file].into_iter().chain(plugin)
    });
    for file in authorities.chain(users).flatten() {
        *file = path.with_file_name("").join(&file).to_string_lossy().into_owned();
    }
    Ok(Some(config))
}

fn current(config: Kubeconfig) -> Result<(Cluster, AuthInfo), String> {
    let name = config.current_context.filter(|name| !name.is_empty()).ok_or("it has no current-context")?;
    let context =
        config.contexts.into_iter().find(|named| named.name == name).and_then(|named| named.context);
    let context = context.ok_or_else(|| format!("it has no context {name:?}"))?;
    let cluster = config
        .clusters
        .into_iter()
        .find(|named| named.name == context.cluster)
        .and_then(|named| named.cluster);
    let cluster = cluster.ok_or_else(|| format!("it has no cluster {:?}", context.cluster))?;
    let Some(name) = context.user.filter(|name| !name.is_empty()) else {
        return Ok((cluster, AuthInfo::default()));
    };
    let named = config.auth_infos.into_iter().find(|named| named.name == name);
    let mut user = named.ok_or_else(|| format!("it has no user {name:?}"))?.auth_info.unwrap_or_default();
    if let Some(plugin) = user.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = (&cluster).try_into().ok();
    }
    Ok((cluster, user))
}
