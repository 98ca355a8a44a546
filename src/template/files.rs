//! The files that steps and templates name. Each is read once for a configuration, so that rendering
//! again for the cluster's facts sees no edit that has not been reloaded.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::config::Flags;
use crate::input::text;
use crate::input::tree::Tree;
use crate::input::vault::{self, Vault};

pub const LIMIT_MIB: u64 = 16;

#[derive(Default)]
struct Known {
    texts: BTreeMap<PathBuf, Arc<str>>,
    listings: BTreeMap<(PathBuf, String), Vec<PathBuf>>,
    /// The files and folders of charts and overlays.
    others: BTreeSet<PathBuf>,
    opened: Vec<(PathBuf, Arc<dyn Any + Send + Sync>)>,
}

#[derive(Default)]
pub struct Files {
    known: Mutex<Known>,
    pub vault: Vault,
    pub tree: Tree,
}

/// A file's text, decrypted if the file is a vault.
#[derive(Clone)]
pub struct PlainText {
    pub text: Arc<str>,
    pub is_secret: bool,
}

impl Files {
    pub fn new(flags: &Flags) -> Self {
        Self { known: Mutex::default(), vault: Vault::new(&flags.vault_passwords), tree: flags.tree() }
    }

    pub fn decrypt(&self, text: Arc<str>) -> io::Result<PlainText> {
        let is_secret = vault::is_vault(&text);
        if !is_secret && text.contains("\n$ANSIBLE_VAULT;") {
            return Err(io::Error::other(
                "a vault must start with its line $ANSIBLE_VAULT; delete what stands before that",
            ));
        }
        let text = if is_secret { self.vault.decrypt(&text).map_err(io::Error::other)? } else { text };
        Ok(PlainText { text, is_secret })
    }

    pub fn read_plain(&self, path: &Path) -> io::Result<PlainText> {
        self.decrypt(self.read(path)?)
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn read(&self, path: &Path) -> io::Result<Arc<str>> {
        if let Some(text) = self.known().texts.get(path) {
            return Ok(text.clone());
        }
        Ok(self.keep(path, &self.tree.read(path, LIMIT_MIB)?))
    }

    pub fn keep(&self, path: &Path, text: &str) -> Arc<str> {
        self.known().texts.entry(path.into()).or_insert_with(|| text.into()).clone()
    }

    /// What `open` made of the path the first time, for a source that is more than one text.
    pub fn once<T: Any + Send + Sync, E>(
        &self,
        path: &Path,
        open: impl FnOnce() -> Result<T, E>,
    ) -> Result<Arc<T>, E> {
        let same = |(known, made): &(PathBuf, Arc<dyn Any + Send + Sync>)| {
            made.clone().downcast().ok().filter(|_| known == path)
        };
        if let Some(made) = self.known().opened.iter().find_map(same) {
            return Ok(made);
        }
        let made = Arc::new(open()?);
        self.known().opened.push((path.into(), made.clone()));
        Ok(made)
    }

    /// Notes files and folders that were read by other means.
    pub fn note(&self, paths: &[PathBuf]) {
        self.known().others.extend(paths.iter().cloned());
    }

    /// Every file that was read, and every folder that was listed.
    pub fn paths(&self) -> Vec<PathBuf> {
        let known = self.known();
        let listed = known.listings.keys().map(|(path, _)| path);
        known.texts.keys().chain(listed).chain(&known.others).cloned().collect()
    }

    /// The file itself, or those directly in the folder.
    pub fn list(&self, path: &Path, extensions: &[&str]) -> io::Result<Vec<PathBuf>> {
        let key = (path.to_owned(), extensions.join(" "));
        if let Some(files) = self.known().listings.get(&key) {
            return Ok(files.clone());
        }
        let found = self.tree.resolve(path);
        let files = if found.is_dir() { self.tree.files_in(path, extensions)? } else { vec![found] };
        self.known().listings.insert(key, files.clone());
        Ok(files)
    }

    /// `kind` is `files` or `templates`.
    pub fn find(&self, name: &str, kind: &str, folder: &Path) -> Option<PathBuf> {
        let mut paths = search_path(kind, &self.tree.in_image(folder))
            .into_iter()
            .map(|place| self.tree.resolve(&place.join(name)));
        paths.find(|path| self.known().texts.contains_key(path) || path.is_file())
    }

    /// Where [`Self::find`] has looked. It does not repeat the name.
    pub fn not_found(&self, name: &str, kind: &str, folder: &Path) -> String {
        if Path::new(name).is_absolute() {
            return "there is no such file at that absolute path".into();
        }
        let folder = self.tree.in_image(if folder.as_os_str().is_empty() { Path::new(".") } else { folder });
        let places = search_path(kind, &folder).map(|place| self.tree.in_image(&place));
        let in_site = if self.tree.has_site() { ", or in the same folders of the site" } else { "" };
        format!(
            "there is no such file in {}{in_site}",
            text::join(places.iter().map(|place| place.display()), ", ")
        )
    }
}

/// Where a role or a playbook would keep a file.
fn search_path(kind: &str, folder: &Path) -> [PathBuf; 4] {
    [folder.join(kind), folder.into(), folder.join("..").join(kind), folder.join("..")]
}
