//! Waiting for files, for Kustomize or for other facts, and then making the next graph.

use std::future::pending;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{sleep, sleep_until};

use super::sources::{Sources, in_background};
use super::stage::{Awaited, AwaitedFiles, Stage};
use crate::api::retry::{Backoff, MAX_RETRY_INTERVAL, Policy};
use crate::api::wire::object::Object;
use crate::api::{Error, machine};
use crate::cache::Cluster;
use crate::graph::{Reason, ReasonKind};
use crate::input::quiet::{QUIET_PERIOD, QuietFiles};
use crate::input::{InputError, Place, text};
use crate::manifests::{BuildError, Overlay};
use crate::report::journal::{self, Fields, Kind};
use crate::steps::{FACTS, FILES, OVERLAYS, render_failed, rendering};
use crate::template::facts::{self, Facts, Used};
use crate::{clock, random};

const FILE_POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct Waiter {
    /// Each reason goes with the name of the step that shows it.
    reasons: UnboundedSender<(&'static str, Reason)>,
    backoff: Option<Backoff>,
    quiet: QuietFiles,
}

impl Waiter {
    pub fn new(reasons: UnboundedSender<(&'static str, Reason)>) -> Self {
        Self { reasons, backoff: None, quiet: QuietFiles::default() }
    }

    /// It never returns if nothing is awaited.
    pub async fn next_stage(mut self, awaited: Awaited, cluster: Rc<Cluster>) -> Stage {
        match awaited {
            Awaited::Nothing => pending().await,
            Awaited::Files(files) => loop {
                match self.load_files(&files).await {
                    Ok(stage) => return stage,
                    // A worker boots the same image, and may never be given the files.
                    Err(_) if machine::is_worker(files.kubeconfig.as_deref()) => {
                        self.pause(FILES, Error::Worker.into()).await
                    }
                    // As a root cause, each new one is written to the Node.
                    Err(mut reason) => {
                        reason.root_cause = text::one_line(&reason.cause);
                        self.pause(FILES, reason).await
                    }
                }
            },
            Awaited::Overlays(sources, overlays) => loop {
                match self.build_overlays(&sources, &overlays).await {
                    Ok(stage) => return stage,
                    Err(reason) => self.pause(OVERLAYS, reason).await,
                }
            },
            Awaited::Facts(sources, used) => self.follow_facts(&sources, used, &cluster).await,
        }
    }

    fn show(&self, step: &'static str, reason: Reason) {
        // It fails only if the loader has gone on to another graph.
        let _ = self.reasons.send((step, reason));
    }

    /// Shows the reason, and returns when it is worth trying again. After a block, only a reload is.
    async fn pause(&mut self, step: &'static str, mut reason: Reason) {
        let retry_at = reason.recheck_at.take();
        let kind = reason.kind;
        self.show(step, reason);
        match (retry_at, kind) {
            (Some(at), _) => {
                self.backoff = None;
                sleep_until(at).await
            }
            (None, ReasonKind::Failed) => {
                let backoff = self.backoff.get_or_insert_with(|| Backoff::new(Policy::REQUEST, clock::now()));
                sleep(random::jitter(backoff.pause(clock::now())).min(MAX_RETRY_INTERVAL)).await
            }
            (None, _) => pending().await,
        }
    }

    async fn load_files(&mut self, files: &AwaitedFiles) -> Result<Stage, Reason> {
        let AwaitedFiles { flags, texts, paths, .. } = files.clone();
        // Each is looked at, so that the quiet period runs for all at once.
        let unready = Vec::from_iter(paths.iter().filter(|path| !self.quiet.was_quiet(path, clock::now())));
        if let Some(path) = unready.first() {
            return Err(file_awaited(path).until(clock::now() + FILE_POLL_INTERVAL));
        }

        let loaded = in_background(move || {
            let sources = Sources::read(&flags, || texts.read_again())?;
            Ok((Stage::new(&sources, sources.unbuilt_content(None)?)?, sources))
        });
        let (stage, sources) = loaded.await.map_err(|error| load_failed(&error))?;
        self.check_quiet(&sources)?;
        let reason = &format!("found {}", text::some_of(paths.iter().map(|path| path.display()), ", "));
        let fields = Fields { step: FILES, reason, node: "" };
        journal::record(Kind::Satisfied, fields, &format!("{FILES}: {reason}"));
        Ok(stage)
    }

    async fn build_overlays(
        &mut self,
        sources: &Arc<Sources>,
        overlays: &[Arc<Overlay>],
    ) -> Result<Stage, Reason> {
        let rereads = awaits_files(sources);
        for overlay in overlays {
            // At a retry, the last failure says more.
            if self.backoff.is_none() {
                let cause = format!("Kustomize is building {}", Place::file(&overlay.folder));
                self.show(OVERLAYS, ReasonKind::Loading.reason("rendering", cause, "give it a moment"));
            }
            let built = overlay.build().await;
            built.map_err(|BuildError { error, may_pass }| failure(&error, may_pass || rereads))?;
        }
        self.render(sources, None, rereads).await
    }

    /// The step `facts` keeps the ConfigMap's store in step with the server. This only looks at that store.
    async fn follow_facts(&mut self, sources: &Arc<Sources>, used: Option<Used>, cluster: &Cluster) -> Stage {
        // A file that was half written may show that only now, in a part that needs the facts.
        let rereads = used.is_none() && awaits_files(sources);
        let mut handled = None;
        loop {
            let configmap = handled.insert(changed_configmap(cluster, handled.as_ref()).await);
            let is_new = |facts: &Facts| !used.as_ref().is_some_and(|used| used.are_among(facts));
            let Some(facts) = facts::read(configmap).ok().filter(is_new) else {
                self.show(FACTS, rendering());
                continue;
            };
            match self.render(sources, Some(facts), rereads).await {
                Ok(stage) => return stage,
                Err(reason) if reason.kind.blocks() => self.show(FACTS, reason),
                Err(reason) => {
                    self.pause(FACTS, reason).await;
                    handled = None;
                }
            }
        }
    }

    /// With `fresh`, the files are read again first.
    async fn render(
        &mut self,
        sources: &Arc<Sources>,
        facts: Option<Facts>,
        fresh: bool,
    ) -> Result<Stage, Reason> {
        let sources = sources.clone();
        let rendered = in_background(move || {
            let sources = if fresh { sources.read_again()? } else { sources };
            Ok((Stage::new(&sources, sources.content(facts.as_ref())?)?, sources))
        });
        let (stage, sources) = rendered.await.map_err(|error| failure(&error, fresh))?;
        if fresh {
            self.check_quiet(&sources)?;
        }
        Ok(stage)
    }

    fn check_quiet(&mut self, sources: &Sources) -> Result<(), Reason> {
        let growing = sources.growing_file(&mut self.quiet);
        growing.map_or(Ok(()), |path| Err(file_awaited(&path).until(clock::now() + QUIET_PERIOD)))
    }
}

fn awaits_files(sources: &Sources) -> bool {
    !sources.config.settings.wait_for_files.is_empty()
}

/// Returns kubeadm's ConfigMap as soon as its store has one that is not `last`.
async fn changed_configmap(cluster: &Cluster, last: Option<&Rc<Object>>) -> Rc<Object> {
    loop {
        // The store is looked up anew each time, as it is replaced along with the cluster.
        let reflector = cluster.reflector::<Object>(&facts::address().query());
        let _interest = reflector.store.subscribe(|_| true);
        match reflector.store.items(|_| true).pop() {
            Some(configmap) if Some(&configmap) != last => return configmap,
            _ => cluster.wakeup().raised().await,
        }
    }
}

fn file_awaited(path: &Path) -> Reason {
    let state = if path.exists() { "is still being written" } else { "does not exist yet" };
    let cause = format!("{} {state}", Place::file(path));
    ReasonKind::Waiting.reason("file-awaited", cause, "write it, or take it out of wait_for_files")
}

fn load_failed(error: &InputError) -> Reason {
    let cause = format!("the configuration does not load yet: {error}");
    ReasonKind::Failed
        .reason("load-failed", cause, "finish writing that file, or correct it")
        .withholding(error.withheld.as_ref())
}

fn failure(error: &InputError, may_pass: bool) -> Reason {
    if may_pass { load_failed(error) } else { render_failed(error) }
}
