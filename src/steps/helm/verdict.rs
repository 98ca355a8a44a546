//! What the release needs from the agent whose version is in force.

use std::cell::RefCell;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::comparison::{Comparison, Differences, known_chart};
use super::pacing::Pause;
use crate::clock;
use crate::graph::{Obstacle, Reason, StepContext};
use crate::helm::{Failure, History, Release, Revision, Status};
use crate::manifests::record::Record;

/// Someone else's `helm` holds no Lease. It writes at each hook, and waits five minutes for one by default.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

pub enum Verdict {
    /// It is deployed with this chart and these values.
    Matches,
    /// Someone else has deployed something else, and that stays.
    Left(Differences),
    /// With the reasons.
    Deploy(Vec<String>),
    Recover,
}

#[derive(Clone, Default)]
struct Memory {
    /// The uid of the latest revision at the last look, if it had failed. `None` before the first look.
    failed: Option<Option<String>>,
    /// Gets the failure of our own last run.
    attempt: Arc<OnceLock<Failure>>,
    pause: Option<Pause>,
}

#[derive(Clone)]
pub struct Judge {
    release: Arc<Release>,
    once: bool,
    comparison: Comparison,
    memory: RefCell<Memory>,
}

impl Judge {
    pub fn new(release: &Arc<Release>, once: bool) -> Self {
        Self {
            release: release.clone(),
            once,
            comparison: Comparison::new(release),
            memory: RefCell::default(),
        }
    }

    /// Where the next run puts its failure.
    pub fn attempt(&self) -> Arc<OnceLock<Failure>> {
        let mut memory = self.memory.borrow_mut();
        memory.attempt = Arc::default();
        memory.attempt.clone()
    }

    pub async fn ask(
        &self,
        context: &StepContext,
        history: &History,
        record: &Record,
    ) -> Result<Verdict, Reason> {
        self.note_failures(context, history.latest(), record).await?;
        let verdict = match history.latest() {
            None => Verdict::Deploy(Vec::new()),
            Some(latest) => match latest.status {
                Status::Uninstalled => Verdict::Deploy(Vec::new()),
                Status::Deployed => self.deployed(context, latest, record).await?,
                Status::Pending => self.pending(context, latest)?,
                Status::Failed | Status::Superseded => self.failed(context, history, latest, record).await?,
            },
        };
        let mut memory = self.memory.borrow_mut();
        match (&verdict, memory.pause.clone()) {
            (Verdict::Matches | Verdict::Left(_), _) => memory.pause = None,
            (Verdict::Deploy(_), Some(Pause { failure, length, until })) if until > clock::now() => {
                context.recheck_in(until.saturating_duration_since(clock::now()));
                return Err(Obstacle::ReleaseFailed {
                    release: self.release.address(),
                    failure,
                    pause: length,
                }
                .into());
            }
            _ => {}
        }
        Ok(verdict)
    }

    /// Every agent pauses after a revision has failed, whichever of them made it. One that has just started does not.
    async fn note_failures(
        &self,
        context: &StepContext,
        latest: Option<&Revision>,
        record: &Record,
    ) -> Result<(), Reason> {
        let failed = latest.filter(|latest| latest.status == Status::Failed);
        let uid = failed.map(|failed| failed.uid.clone());
        let is_news = self.memory.borrow().failed.as_ref().is_some_and(|known| *known != uid);
        let mut failure = None;
        if let Some(failed) = failed.filter(|failed| is_news && failed.is_ours())
            && self.comparison.differences(context, failed, record).await?.is_empty()
        {
            failure = self.comparison.failure(context, failed).await?;
        }
        let mut memory = self.memory.borrow_mut();
        memory.failed = Some(uid);
        let own = memory.attempt.get().cloned();
        if let Some(failure) = failure.or(own) {
            memory.attempt = Arc::default();
            memory.pause = Some(Pause::after(failure, memory.pause.as_ref(), clock::now()));
        }
        Ok(())
    }

    /// A revision that someone else made after ours stays, as does any with `once`.
    fn yields_to(&self, revision: &Revision, record: &Record) -> bool {
        self.once || (record.complete && known_chart(revision, record).is_none())
    }

    async fn deployed(
        &self,
        context: &StepContext,
        latest: &Revision,
        record: &Record,
    ) -> Result<Verdict, Reason> {
        Ok(match self.comparison.differences(context, latest, record).await? {
            none if none.is_empty() => Verdict::Matches,
            differences if self.yields_to(latest, record) => Verdict::Left(differences),
            differences => Verdict::Deploy(differences),
        })
    }

    /// If it is an agent's, the Lease tells whether that agent lives.
    fn pending(&self, context: &StepContext, latest: &Revision) -> Result<Verdict, Reason> {
        let idle = latest.written.and_then(|at| clock::wall().duration_since(at).ok()).unwrap_or_default();
        // `helm uninstall` makes no revision of its own, so it may be at work on ours.
        let is_ours = latest.is_ours() && latest.status_word.starts_with("pending-");
        if is_ours || idle >= ABANDONED_AFTER {
            return Ok(Verdict::Recover);
        }
        context.recheck_in(ABANDONED_AFTER.saturating_sub(idle));
        let (revision, status) = (latest.number, latest.status_word.clone());
        Err(Obstacle::ReleaseBusy { release: self.release.address(), revision, status }.into())
    }

    async fn failed(
        &self,
        context: &StepContext,
        history: &History,
        latest: &Revision,
        record: &Record,
    ) -> Result<Verdict, Reason> {
        let failure = self.comparison.failure(context, latest).await?;
        context.report_withheld(failure.as_ref().and_then(|failure| failure.withheld.as_ref()));
        let cause = failure.map(|failure| failure.cause);
        let state = format!("revision {} is {}", latest.number, latest.status_word);
        let state = cause.map_or(state.clone(), |cause| format!("{state}: {cause}"));
        let Some(good) = history.last_good() else { return Ok(Verdict::Deploy(vec![format!("~ {state}")])) };
        let differences = self.comparison.differences(context, good, record).await?;
        if !latest.is_ours() && !differences.is_empty() && self.yields_to(good, record) {
            let revision = record.revision.saturating_add(1);
            return Err(
                Obstacle::OthersReleaseFailed { release: self.release.address(), state, revision }.into()
            );
        }
        Ok(Verdict::Deploy([differences, vec![format!("~ {state}")]].concat()))
    }
}
