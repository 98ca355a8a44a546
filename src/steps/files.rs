//! `files`: those of `wait_for_files` are there, and the configuration loads. Until then it is the only step.

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::facts::{Loaded, aside};
use crate::api::{Error, machine};
use crate::clock;
use crate::graph::{Decision, Reason, Step, StepContext};
use crate::input::quiet::QuietFiles;
use crate::input::{InputError, Place, text};

const POLL: Duration = Duration::from_millis(250);

/// Makes the real graph, and hands it to whoever runs this one.
pub type Load = Arc<dyn Fn() -> Result<Loaded, InputError> + Send + Sync>;

#[derive(Clone)]
pub struct Files {
    awaited: Vec<PathBuf>,
    quiet: RefCell<QuietFiles>,
    kubeconfig: Option<PathBuf>,
    load: Load,
}

impl Files {
    pub fn new(awaited: Vec<PathBuf>, kubeconfig: Option<PathBuf>, load: Load) -> Self {
        Self { awaited, quiet: RefCell::default(), kubeconfig, load }
    }

    fn check(&self) -> Result<(), Reason> {
        let mut quiet = self.quiet.borrow_mut();
        // Each is looked at, so that the quiet second runs for all at once.
        let unready = Vec::from_iter(self.awaited.iter().filter(|path| !quiet.was_quiet(path, clock::now())));
        unready.first().map_or(Ok(()), |path| {
            Err(Reason::FileAwaited { file: Place::file(path), exists: path.exists() })
        })
    }
}

impl Step for Files {
    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        let load = self.load.clone();
        let loaded = match self.check() {
            Ok(()) => match aside(move || load()).await {
                Ok(loaded) => loaded.check(context),
                Err(error) => Err(Reason::LoadFailed(error.into())),
            },
            awaited => awaited.inspect_err(|_| context.recheck_in(POLL)),
        };
        match loaded {
            // A worker boots the same image, and may never be given the files.
            Err(_) if machine::is_worker(self.kubeconfig.as_deref()) => Err(Error::Worker.into()),
            Err(reason) => Err(reason),
            Ok(()) => Ok(Decision::Done(format!(
                "found {}",
                text::some_of(self.awaited.iter().map(|path| path.display()), ", ")
            ))),
        }
    }
}
