//! The configuration's folder with a site's folder over it, as the site's machine would have its files.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use tempfile::TempDir;

use super::file;

/// Where the configuration's folder is on a node. The configuration may name its own files by this path.
pub const FOLDER_ON_NODE: &str = "/etc/nodestrap";
/// In a site's folder.
pub const KUBECONFIG: &str = "kubeconfig";
const COPY_LIMIT_MIB: u64 = 256;
const MAX_COPY_DEPTH: usize = 40;

/// Without a site, every path stands for itself.
#[derive(Clone, Default)]
pub struct Tree(Option<Folders>);

#[derive(Clone)]
struct Folders {
    image: PathBuf,
    site: PathBuf,
}

/// Apart from links, it goes by the text, as `conf.d/..` must work where only one of the two folders has `conf.d`.
fn normal(path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for part in path.components() {
        match (part, result.components().next_back()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => {
                result = result.canonicalize().ok().filter(|_| result.is_symlink()).unwrap_or(result);
                result.pop();
            }
            _ => result.push(part),
        }
    }
    if result.as_os_str().is_empty() { ".".into() } else { result }
}

fn absolute(path: &Path) -> PathBuf {
    normal(&std::path::absolute(normal(path)).unwrap_or_default())
}

impl Tree {
    pub fn new(image: &Path, site: Option<&Path>) -> Self {
        Self(site.map(|site| Folders { image: image.into(), site: site.into() }))
    }

    /// The places for a path in either folder: first the site's, and then the image's.
    fn places(&self, path: &Path) -> Option<[PathBuf; 2]> {
        let Folders { image, site } = self.0.as_ref()?;
        let path = absolute(path);
        let roots = [site, image].into_iter().flat_map(|folder| {
            [absolute(folder), absolute(folder).canonicalize().unwrap_or(absolute(folder))]
        });
        let inside = roots.chain([FOLDER_ON_NODE.into()]).filter_map(|root| path.strip_prefix(root).ok());
        let relative = inside.min_by_key(|relative| relative.components().count())?;
        Some([site, image].map(|folder| normal(&folder.join(relative))))
    }

    pub fn has_site(&self) -> bool {
        self.0.is_some()
    }

    /// Whether a site's folder is in use, and has no place for the path.
    pub fn is_outside(&self, path: &Path) -> bool {
        self.0.is_some() && self.places(path).is_none()
    }

    /// The file that the path stands for. It is the image's if neither folder has one.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        let in_site = |path: &Path| {
            self.places(path).map(|[in_site, _]| in_site).filter(|path| path.symlink_metadata().is_ok())
        };
        let in_image = self.in_image(path);
        // A link in the image may lead to a file that the site has replaced.
        let behind_link = || {
            in_site(&Some(&in_image).filter(|path| self.has_site() && path.is_file())?.canonicalize().ok()?)
        };
        in_site(path).or_else(behind_link).unwrap_or(in_image)
    }

    /// Relative paths start from here, even in a file of the site.
    pub fn in_image(&self, path: &Path) -> PathBuf {
        match self.places(path) {
            Some([_, in_image]) => in_image,
            None if self.0.is_some() => normal(path),
            None => path.into(),
        }
    }

    /// For the message about a missing file. It is empty without a site.
    pub fn also_missing(&self, path: &Path) -> String {
        self.places(path)
            .map(|[in_site, _]| format!(", and there is no {}", in_site.display()))
            .unwrap_or_default()
    }

    pub fn read(&self, path: &Path, limit_mib: u64) -> io::Result<String> {
        file::read_content(&self.resolve(path), limit_mib).map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                io::Error::new(error.kind(), format!("{error}{}", self.also_missing(path)))
            }
            _ => error,
        })
    }

    /// The files of both folders, in name order. The site's hides the image's of the same name.
    pub fn files_in(&self, folder: &Path, extensions: &[&str]) -> io::Result<Vec<PathBuf>> {
        let files = self.merged(folder, |folder| file::files_in(folder, extensions))?;
        Ok(files.iter().map(|path| self.resolve(path)).collect())
    }

    fn merged(
        &self,
        folder: &Path,
        list: impl Fn(&Path) -> io::Result<Vec<PathBuf>>,
    ) -> io::Result<Vec<PathBuf>> {
        let Some([in_site, in_image]) =
            self.places(folder).filter(|both| both.iter().all(|place| place.is_dir()))
        else {
            return list(&self.resolve(folder));
        };
        let paths = [list(&in_image)?, list(&in_site)?].concat();
        let by_name = BTreeMap::from_iter(
            paths.into_iter().map(|path| (path.file_name().map(ToOwned::to_owned), path)),
        );
        Ok(by_name.into_values().collect())
    }

    /// Whether the site has anything at that path.
    pub fn is_overlaid(&self, path: &Path) -> bool {
        self.places(path).is_some_and(|[in_site, _]| in_site.exists())
    }

    /// For a reader that opens the files itself, such as Kustomize. It copies these folders with the site's files in place.
    pub fn copy(&self, folders: &[PathBuf]) -> io::Result<MergedCopy> {
        let copy = MergedCopy(tempfile::Builder::new().prefix("nodestrap-site-").tempdir()?, self.clone());
        let kubeconfig = self.0.as_ref().map(|folders| normal(&folders.site.join(KUBECONFIG)));
        let mut pending = Vec::from_iter(folders.iter().map(|folder| (self.resolve(folder), 0)));
        let mut bytes = 0;
        while let Some((path, depth)) = pending.pop() {
            if bytes > COPY_LIMIT_MIB << 20 || depth > MAX_COPY_DEPTH {
                return Err(io::Error::other(format!(
                    "it passes the limit of {COPY_LIMIT_MIB} MiB or {MAX_COPY_DEPTH} levels"
                )));
            }
            if path.is_dir() && !path.ends_with(".git") {
                std::fs::create_dir_all(copy.path_of(&path))?;
                let entries =
                    self.merged(&path, |folder| folder.read_dir()?.map(|entry| Ok(entry?.path())).collect())?;
                // The site's own folder may lie in the image's.
                let is_site = |entry: &PathBuf| {
                    self.0.as_ref().is_some_and(|folders| absolute(entry) == absolute(&folders.site))
                };
                pending.extend(
                    entries.into_iter().filter(|entry| !is_site(entry)).map(|entry| (entry, depth + 1)),
                );
            } else if path.is_file() && Some(normal(&path)) != kubeconfig && !copy.path_of(&path).exists() {
                bytes += std::fs::copy(self.resolve(&path), copy.path_of(&path))?;
            }
        }
        Ok(copy)
    }
}

/// It is deleted when it is dropped.
pub struct MergedCopy(TempDir, Tree);

impl MergedCopy {
    /// Each file has its whole path below the copy's root, so that relative paths between folders still work.
    pub fn path_of(&self, path: &Path) -> PathBuf {
        self.0.path().join(absolute(&self.1.in_image(path)).strip_prefix("/").unwrap_or(Path::new("")))
    }

    /// The message, with the image's paths in the place of the copy's.
    pub fn translate(&self, message: &str) -> String {
        message.replace(&*self.0.path().to_string_lossy(), "")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_in_either_folder_or_on_the_node_has_a_place_in_both() {
        let tree = Tree::new("image".as_ref(), Some("image/sites/a".as_ref()));
        let both = Some(["image/sites/a/x/y", "image/x/y"].map(PathBuf::from));
        for path in ["image/x/y", "./image/conf.d/../x/y", "image/sites/a/x/y", "/etc/nodestrap/x/y"] {
            assert_eq!(tree.places(path.as_ref()), both, "{path}");
        }
        assert!(["image/../x", "image2/x", "/etc/x"].iter().all(|path| tree.is_outside(path.as_ref())));
    }
}
