//! Finding kubeconfigs, and merging them into one cluster and one user.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::field::Field;
use crate::input::yaml::{self, Document};
use crate::input::{InputError, Place, file};

pub const KUBEADM_FOLDER: &str = "/etc/kubernetes";
pub const LIMIT_MIB: u64 = 4;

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

    pub fn add(&mut self, path: &Path) {
        self.0.push((path.to_owned(), Self::of(path)));
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.0.iter().any(|(ours, _)| ours == path)
    }

    pub fn holds(&self) -> bool {
        self.0.iter().all(|(path, stamp)| Self::of(path) == *stamp)
    }
}

/// `None` if there is no such file.
pub fn parse(path: &Path) -> Result<Option<Vec<Document>>, InputError> {
    let place = Place::file(path);
    match file::read(path, LIMIT_MIB) {
        Ok(source) => yaml::outlined(&source, &place).map(Some),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(place.error(error)),
    }
}

/// The cluster and the user of the current context. The first file to set the context, or to have an
/// entry of a name, wins with that whole entry.
pub fn current<'a>(roots: &[Field<'a>], place: &Place) -> Result<[Field<'a>; 2], InputError> {
    let mut chosen = None;
    for field in roots.iter().map(|root| root.get("current-context")) {
        if field.given()?.is_some() {
            chosen.get_or_insert(field);
        }
    }
    let chosen = chosen.ok_or_else(|| place.error("it has no current-context"))?;
    let context = find(roots, ["contexts", "context"], &chosen)?;
    let cluster = find(roots, ["clusters", "cluster"], &context.get("cluster"))?;
    let user = context.get("user");
    // With no name, this is an empty map of credentials.
    Ok([cluster, if user.given()?.is_some() { find(roots, ["users", "user"], &user)? } else { user }])
}

fn find<'a>(
    roots: &[Field<'a>],
    [list, key]: [&'static str; 2],
    reference: &Field<'a>,
) -> Result<Field<'a>, InputError> {
    let name = reference.text()?;
    for root in roots {
        for entry in root.get(list).items()? {
            if entry.get("name").text()? == name {
                return entry.get(key).map();
            }
        }
    }
    Err(reference.error(format!("names none of the {list}")))
}
