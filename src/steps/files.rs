//! `files`: those of `wait_for_files` are there, and the configuration loads. Until then it is the only step.

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::facts::aside;
use crate::api::{Error, machine};
use crate::clock::{self, Instant};
use crate::graph::{Decision, Reason, Step, StepContext};
use crate::input::{InputError, Place, text};

const POLL: Duration = Duration::from_millis(250);
/// Half of a file can be valid, so one is read only after it has stayed the same for this long.
const QUIET: Duration = Duration::from_secs(1);

/// Makes the real graph, and hands it to whoever runs this one.
pub type Load = Arc<dyn Fn() -> Result<(), InputError> + Send + Sync>;
/// A file's size and the time of its last change.
type Stamp = (u64, Option<SystemTime>);
/// How a file was last seen, and since when.
type Sighting = Option<(Stamp, Instant)>;

#[derive(Clone)]
pub struct Files {
    awaited: RefCell<Vec<(PathBuf, Sighting)>>,
    kubeconfig: Option<PathBuf>,
    load: Load,
}

impl Files {
    pub fn new(paths: Vec<PathBuf>, kubeconfig: Option<PathBuf>, load: Load) -> Self {
        Self { awaited: RefCell::new(paths.into_iter().map(|path| (path, None)).collect()), kubeconfig, load }
    }

    fn check(&self) -> Result<(), Reason> {
        let mut first = None;
        for (path, seen) in self.awaited.borrow_mut().iter_mut() {
            let stamp = path.metadata().ok().map(|found| (found.len(), found.modified().ok()));
            *seen = stamp
                .map(|stamp| seen.filter(|(earlier, _)| *earlier == stamp).unwrap_or((stamp, clock::now())));
            // The clock may have been set back since, which is why we also count for ourselves.
            let is_old = |at: SystemTime| clock::wall().duration_since(at).is_ok_and(|age| age >= QUIET);
            if !seen.is_some_and(|((_, changed), since)| {
                changed.is_some_and(is_old) || clock::since(since) >= QUIET
            }) {
                first.get_or_insert(Reason::FileAwaited { file: Place::file(path), exists: seen.is_some() });
            }
        }
        first.map_or(Ok(()), Err)
    }
}

impl Step for Files {
    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        let load = self.load.clone();
        let loaded = match self.check() {
            Ok(()) => aside(move || load()).await.map_err(|error| Reason::LoadFailed(error.into())),
            awaited => awaited.inspect_err(|_| context.recheck_in(POLL)),
        };
        match loaded {
            // A worker boots the same image, and may never be given the files.
            Err(_) if machine::is_worker(self.kubeconfig.as_deref()) => Err(Error::Worker.into()),
            Err(reason) => Err(reason),
            Ok(()) => {
                let awaited = self.awaited.borrow();
                Ok(Decision::Done(format!(
                    "found {}",
                    text::some_of(awaited.iter().map(|(path, _)| path.display()), ", ")
                )))
            }
        }
    }
}
