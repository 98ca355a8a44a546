//! Kubeconfigs, as client-go reads them. Of what is in one, only the addresses of the server and the proxy
//! are ever shown.

mod cluster;
mod field;
mod files;
mod pem;
mod plugin;
mod user;

use std::path::PathBuf;

use rustls::pki_types::CertificateDer;

use super::{Error, tls};
use crate::input::{InputError, Place, text};
use cluster::Cluster;
use field::Field;
pub use files::{KUBEADM_FOLDER, Stamp, admin, locate};
use pem::Pem;
pub use user::Login;
use user::User;

/// The cluster and the user of the current context.
pub struct Credentials {
    pub cluster: Cluster,
    pub user: User,
}

impl Credentials {
    pub fn read(paths: &[PathBuf]) -> Result<(Self, Stamp), Error> {
        open(paths, |[cluster, user], stamp| {
            let cluster = Cluster::read(&cluster, stamp)?;
            Ok(Self { user: User::read(&user, &cluster, stamp)?, cluster })
        })
    }
}

/// Nothing else in the files need be usable.
pub fn client_certificate(paths: &[PathBuf]) -> Result<(Option<CertificateDer<'static>>, Stamp), Error> {
    open(paths, |[_, user], stamp| {
        let Some(pem) = Pem::locate(&user, user::CERTIFICATE, stamp)? else { return Ok(None) };
        let pem = pem.read()?;
        Ok(tls::certificates(&pem.value).map_err(|cause| pem.error(cause))?.into_iter().next())
    })
}

pub fn unusable(error: InputError) -> Error {
    Error::Credentials(format!("kubeconfig {error}"))
}

/// Files that are absent are skipped.
fn open<T>(
    paths: &[PathBuf],
    take: impl FnOnce([Field<'_>; 2], &mut Stamp) -> Result<T, InputError>,
) -> Result<(T, Stamp), Error> {
    let place = Place::named(text::join(paths.iter().map(|path| path.display()), ":"));
    let mut stamp = Stamp::default();
    let mut found = Vec::new();
    for path in paths {
        stamp.add(path);
        found.extend(files::parse(path).map_err(unusable)?.map(|documents| (path, documents)));
    }
    let roots = found.iter().flat_map(|(path, documents)| documents.iter().map(|one| Field::root(path, one)));
    let roots: Vec<_> = roots.collect::<Result<_, _>>().map_err(unusable)?;
    let has = |root: &Field<'_>, list| !root.get(list).items().is_ok_and(|items| items.is_empty());
    if !roots.iter().any(|root| has(root, "clusters") || has(root, "users")) {
        let state = if found.is_empty() { "does not exist yet" } else { "is empty" };
        return Err(Error::Credentials(format!("kubeconfig {place} {state}")));
    }
    let taken = files::current(&roots, &place).and_then(|current| take(current, &mut stamp));
    Ok((taken.map_err(unusable)?, stamp))
}
