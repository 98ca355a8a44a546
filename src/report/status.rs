//! The status file. Its writer holds a lock on it and keeps touching it, so that a reader can tell
//! a live service from a dead or frozen one.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::journal::{self, Kind};
use crate::clock::{self, Instant};
use crate::graph::{Progress, State};
use crate::scheduling::report::SiteReport;

/// Beside the status file, with each step's withheld message. Only its owner may read it.
const MESSAGES_FILE: &str = "messages.json";
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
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
    /// The generation that the agent runs.
    #[serde(default)]
    pub site: Option<SiteReport>,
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
    /// The messages that were withheld. The status file never has them.
    #[serde(default)]
    pub messages: Vec<String>,
}

impl Status {
    pub fn add_messages(&mut self) -> io::Result<()> {
        let path = path().with_file_name(MESSAGES_FILE);
        let mut messages: BTreeMap<String, String> = match fs::read(&path) {
            Ok(json) => serde_json::from_slice(&json)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(error) => return Err(io::Error::other(format!("{}: {error}", path.display()))),
        };
        self.steps.iter_mut().for_each(|step| step.messages.extend(messages.remove(&step.name)));
        Ok(())
    }
}

/// systemd sets this variable for any unit with a `RuntimeDirectory=`. Another unit that runs `nodestrap wait` has its own folder there.
fn path() -> PathBuf {
    let folders = std::env::var_os("RUNTIME_DIRECTORY").unwrap_or_default();
    let folder = std::env::split_paths(&folders).find(|folder| folder.ends_with("nodestrap"));
    folder.unwrap_or_else(|| "/run/nodestrap".into()).join("status.json")
}

/// What the service says now. For one that is dead or frozen, only that.
pub fn read() -> Status {
    let path = path();
    let down = |summary| Status { summary, ..Status::default() };
    match read_live(&path) {
        Ok(Some((status, age))) if age <= FROZEN_AFTER => status,
        Ok(Some((status, age))) => {
            let summary = format!("nodestrap has not responded for {}s", age.as_secs());
            Status { running: true, pid: status.pid, ..down(summary) }
        }
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            down(format!("cannot read {}: {error}", path.display()))
        }
        _ if is_folder_locked(&path) => Status {
            running: true,
            ..down(format!(
                "nodestrap is running, but has not been able to write {}; that file system may be full. \
                 systemctl status nodestrap shows its state",
                path.display()
            ))
        },
        _ => down("nodestrap is not running".into()),
    }
}

fn open_folder(path: &Path) -> io::Result<File> {
    File::open(path.parent().unwrap_or(path))
}

fn is_folder_locked(path: &Path) -> bool {
    open_folder(path).is_ok_and(|folder| matches!(folder.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

fn read_live(path: &Path) -> io::Result<Option<(Status, Duration)>> {
    loop {
        let file = File::open(path)?;
        match file.try_lock_shared() {
            Err(TryLockError::WouldBlock) => {
                // After the clock is set back the time lies ahead, which is no sign of life either.
                let elapsed = clock::wall().duration_since(file.metadata()?.modified()?);
                let age = elapsed.unwrap_or_else(|ahead| ahead.duration());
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
    /// Locked while the file cannot be written. A lock needs no space, so a reader can still tell that we run.
    folder: Option<File>,
    published: Option<Progress>,
    touched: Instant,
    warned: bool,
}

impl Publisher {
    /// `None` if another live service has the file.
    pub fn new() -> Option<Self> {
        let path = path();
        if matches!(read_live(&path), Ok(Some(_))) {
            let message = format!("another nodestrap keeps {}; this one will not", path.display());
            journal::note(Kind::Unreported, &message);
            return None;
        }
        Some(Self { path, file: None, folder: None, published: None, touched: clock::now(), warned: false })
    }

    pub fn publish(&mut self, progress: &Progress) {
        let due = clock::since(self.touched) >= HEARTBEAT_INTERVAL;
        let unchanged = self.published.as_ref() == Some(progress);
        let result = match &self.file {
            _ if unchanged && !due => return,
            Some(file) if unchanged => file.set_modified(clock::wall()),
            _ => self
                .write(progress)
                .or_else(|_| self.write_in_its_place(progress))
                .map(|file| self.file = Some(file)),
        };
        let lock_folder = || open_folder(&self.path).ok().filter(|folder| folder.try_lock().is_ok());
        self.folder = match self.file {
            None => self.folder.take().or_else(lock_folder),
            Some(_) => None,
        };
        (self.published, self.touched) = (Some(progress.clone()), clock::now());
        if let Err(error) = result
            && !std::mem::replace(&mut self.warned, true)
        {
            journal::note(Kind::Unreported, &format!("cannot write {}: {error}", self.path.display()));
        }
    }

    /// The old file must not go on saying ready. On a full file system, removing it may also make room.
    fn write_in_its_place(&mut self, progress: &Progress) -> io::Result<File> {
        if self.file.take().is_some() {
            fs::remove_file(&self.path)?;
        }
        self.write(progress)
    }

    fn write(&self, progress: &Progress) -> io::Result<File> {
        let rfc3339 = |time| humantime::format_rfc3339_seconds(time).to_string();
        let rows = progress.steps.iter().map(|step| StepRow {
            name: step.name.clone(),
            state: step.state,
            reason: step.reason.clone(),
            code: step.detail.as_ref().map(|detail| detail.code.to_owned()),
            objects: step.detail.iter().flat_map(|detail| detail.objects.clone()).collect(),
            remedy: step.detail.as_ref().map(|detail| detail.remedy.clone()),
            since: rfc3339(step.since),
            optional: step.optional,
            messages: Vec::new(),
        });
        let status = Status {
            running: true,
            ready: progress.ready.is_some(),
            summary: progress.headline(),
            node: progress.node.clone(),
            pid: Some(std::process::id()),
            credentials_expire: progress.credentials_expire.map(rfc3339),
            site: progress.site.clone(),
            steps: rows.collect(),
        };
        self.path.parent().map(fs::create_dir_all).transpose()?;
        self.write_messages(progress)?;
        let draft = self.path.with_extension("new");
        let mut file = File::create(&draft)?;
        file.try_lock()?;
        file.write_all(&serde_json::to_vec(&status)?)?;
        fs::rename(draft, &self.path)?;
        Ok(file)
    }

    fn write_messages(&self, progress: &Progress) -> io::Result<()> {
        let details = progress.steps.iter().filter_map(|step| Some((&step.name, step.detail.as_ref()?)));
        let messages = details.filter_map(|(name, detail)| Some((name, detail.withheld.as_ref()?.reveal())));
        let messages = BTreeMap::from_iter(messages);
        let path = self.path.with_file_name(MESSAGES_FILE);
        if messages.is_empty() {
            return fs::remove_file(&path).or_else(|error| if path.exists() { Err(error) } else { Ok(()) });
        }
        // A temporary file has the mode 0600 from the start.
        let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new("")))?;
        draft.write_all(&serde_json::to_vec(&messages)?)?;
        draft.persist(path).map(drop).map_err(|failed| failed.error)
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        if self.file.is_some() {
            // A file that stays behind is unlocked, and so does no harm.
            let _ = fs::remove_file(&self.path);
            let _ = fs::remove_file(self.path.with_file_name(MESSAGES_FILE));
        }
    }
}
