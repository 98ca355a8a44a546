//! Whether files are still being written. Half of a file can be valid, so its content does not tell.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::clock::{self, Instant};

/// How long a file must have stayed the same before it is read.
pub const QUIET_PERIOD: Duration = Duration::from_secs(1);

/// A file's size and the time of its last change.
type Stamp = (u64, Option<SystemTime>);

/// How each file was last seen, and since when.
#[derive(Clone, Default)]
pub struct QuietFiles(BTreeMap<PathBuf, (Stamp, Instant)>);

impl QuietFiles {
    /// Whether the file exists, had stayed the same for [`QUIET_PERIOD`] at `read_at`, and still is the same.
    pub fn was_quiet(&mut self, path: &Path, read_at: Instant) -> bool {
        let Ok(found) = path.metadata() else {
            self.0.remove(path);
            return false;
        };
        let stamp = (found.len(), found.modified().ok());
        let known = self.0.get(path).filter(|(earlier, _)| *earlier == stamp);
        let since = known.map_or_else(clock::now, |(_, since)| *since);
        self.0.insert(path.into(), (stamp, since));
        // The clock may have been set back since the change, which is why we also count for ourselves.
        let age = stamp.1.and_then(|changed| clock::wall().duration_since(changed).ok()).unwrap_or_default();
        age.max(clock::since(since)) >= QUIET_PERIOD + clock::since(read_at)
    }
}
