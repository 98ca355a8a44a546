//! The status file. Its writer holds a lock on it and keeps touching it, so that a reader can tell
//! a live service from a dead or frozen one.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::journal::{self, Kind};
use crate::clock::{self, Instant};
use crate::graph::{Progress, State};

const HEARTBEAT: Duration = Duration::from_secs(5);
const FROZEN_AFTER: Duration = Duration::from_secs(20);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub running: bool,
    pub ready: bool,
    pub summary: String,
    pub node: Option<String>,
    pub pid: Option<u32>,
    /// When the client certificate ends, in RFC 3339.
    #[serde(default)]
    pub credentials_expire: Option<String>,
    pub steps: Vec<StepRow>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StepRow {
    pub name: String,
    pub state: State,
    pub reason: String,
    /// Of a wait or a block. A service of an earlier release writes none of these three.
    #[serde(default)]
    pub code: Option<String>,
    #[serde(default)]
    pub objects: Vec<String>,
    #[serde(default)]
    pub remedy: Option<String>,
    /// RFC 3339.
    pub since: String,
    pub optional: bool,
}

fn path() -> PathBuf {
    let folders = std::env::var_os("RUNTIME_DIRECTORY").unwrap_or_default();
    let folder = std::env::split_paths(&folders).find(|folder| !folder.as_os_str().is_empty());
    folder.unwrap_or_else(|| "/run/nodestrap".into()).join("status.json")
}

/// What the service says now. For one that is dead or frozen, only that.
pub fn read() -> Status {
    let path = path();
    let down = |summary| Status { summary, ..Status::default() };
    match read_live(&path) {
        Ok(Some((status, age))) if age <= FROZEN_AFTER => status,
        Ok(Some((status, age))) => Status {
            running: true,
            pid: status.pid,
            ..down(format!("nodestrap has not responded for {}s", age.as_secs()))
        },
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            down(format!("cannot read {}: {error}", path.display()))
        }
        _ => down("nodestrap is not running".into()),
    }
}

fn read_live(path: &Path) -> io::Result<Option<(Status, Duration)>> {
    loop {
        let file = File::open(path)?;
        match file.try_lock_shared() {
            Err(TryLockError::WouldBlock) => {
                // After the clock is set back the time lies ahead, which is no sign of life either.
                let age = clock::wall()
                    .duration_since(file.metadata()?.modified()?)
                    .unwrap_or_else(|ahead| ahead.duration());
                return Ok(Some((serde_json::from_str(&io::read_to_string(file)?)?, age)));
            }
            Err(TryLockError::Error(error)) => return Err(error),
            // Unlocked: the writer is dead, unless it has just replaced the file.
            Ok(()) if path.metadata()?.ino() == file.metadata()?.ino() => return Ok(None),
            Ok(()) => {}
        }
    }
}

pub struct Publisher {
    path: PathBuf,
    file: Option<File>,
    published: Option<Progress>,
    touched: Instant,
    warned: bool,
}

impl Publisher {
    /// `None` if another live service has the file.
    pub fn new() -> Option<Self> {
        let path = path();
        if matches!(read_live(&path), Ok(Some(_))) {
            journal::note(
                Kind::Unreported,
                &format!("another nodestrap keeps {}; this one will not", path.display()),
            );
            return None;
        }
        Some(Self { path, file: None, published: None, touched: clock::now(), warned: false })
    }

    pub fn publish(&mut self, progress: &Progress) {
        let due = clock::since(self.touched) >= HEARTBEAT;
        let unchanged = self.published.as_ref() == Some(progress);
        let result = match &self.file {
            _ if unchanged && !due => return,
            Some(file) if unchanged => file.set_modified(clock::wall()),
            // On failure the old file loses its lock, so that it cannot go on saying ready.
            _ => self.write(progress).map(|file| self.file = Some(file)).inspect_err(|_| self.file = None),
        };
        (self.published, self.touched) = (Some(progress.clone()), clock::now());
        if let Err(error) = result
            && !std::mem::replace(&mut self.warned, true)
        {
            journal::note(Kind::Unreported, &format!("cannot write {}: {error}", self.path.display()));
        }
    }

    fn write(&self, progress: &Progress) -> io::Result<File> {
        let rows = progress.steps.iter().map(|step| StepRow {
            name: step.name.clone(),
            state: step.state,
            reason: step.reason.clone(),
            code: step.wording.as_ref().map(|wording| wording.code.to_owned()),
            objects: step.wording.iter().flat_map(|wording| wording.objects.clone()).collect(),
            remedy: step.wording.as_ref().map(|wording| wording.remedy.clone()),
            since: humantime::format_rfc3339_seconds(step.since).to_string(),
            optional: step.optional,
        });
        let status = Status {
            running: true,
            ready: progress.ready.is_some(),
            summary: progress.headline(),
            node: progress.node.clone(),
            pid: Some(std::process::id()),
            credentials_expire: progress
                .credentials_expire
                .map(|end| humantime::format_rfc3339_seconds(end).to_string()),
            steps: rows.collect(),
        };
        self.path.parent().map(fs::create_dir_all).transpose()?;
        let draft = self.path.with_extension("new");
        let mut file = File::create(&draft)?;
        file.try_lock()?;
        file.write_all(&serde_json::to_vec(&status)?)?;
        fs::rename(draft, &self.path)?;
        Ok(file)
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        if self.file.is_some() {
            // A file that stays behind is unlocked, and so does no harm.
            let _ = fs::remove_file(&self.path);
        }
    }
}
