//! `wait.NAME`: a rollout has finished, or objects exist or have a condition or a value.

mod causes;
mod daemonset;
mod finished;
mod holders;
mod judge;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use super::lookup::TypeLookup;
use crate::api::Error;
use crate::api::resource::{ApiResource, Item, ListParams};
use crate::api::wire::outline::{Outline, Whole};
use crate::clock::{self, Instant};
use crate::config::{self, ResourceName};
use crate::diagnosis;
use crate::graph::{Decision, Reason, Root, Step, StepContext, Trigger, UnwatchedInput};
use crate::input::text;
use crate::scheduling::node::Node;
use daemonset::{NodeFit, Placement};
pub use finished::AppliedJob;
pub use holders::{HelmStep, Holders};
use judge::Lag;

#[derive(Clone)]
pub struct Wait {
    target: TypeLookup,
    settings: config::Wait,
    untaint: config::Untaint,
    jobs: Arc<[AppliedJob]>,
    holders: Holders,
    /// Set while it is done for now, and must look once more when all other steps hold.
    provisional: RefCell<Option<(String, Arc<UnwatchedInput>)>>,
    has_looked_again: Cell<bool>,
    began: Cell<Option<Instant>>,
    done_elsewhere: RefCell<Option<Done>>,
}

#[derive(Clone)]
struct Done {
    reached: String,
    /// DaemonSets that rolled out without this node. They are judged again if it comes to fit one, as it
    /// may when a later step labels it.
    elsewhere: Vec<Placement>,
}

impl Wait {
    pub fn new(
        target: &ResourceName,
        settings: &config::Wait,
        untaint: &config::Untaint,
        jobs: &Arc<[AppliedJob]>,
        holders: Holders,
    ) -> Self {
        Self {
            target: TypeLookup::new(target),
            settings: settings.clone(),
            untaint: untaint.clone(),
            jobs: jobs.clone(),
            holders,
            provisional: RefCell::default(),
            has_looked_again: Cell::default(),
            done_elsewhere: RefCell::default(),
            began: Cell::default(),
        }
    }

    async fn query(&self, context: &StepContext) -> Result<ListParams, Reason> {
        let resource = self.target.resource(context).await?;
        let namespace = self.settings.namespace.as_deref().unwrap_or("default");
        let mut query = match (&self.target.name.name, &self.settings.selector) {
            (Some(name), _) => resource.object(namespace, name).query(),
            (None, selector) => {
                ListParams { namespace: namespace.into(), labels: text::join(selector, ""), ..resource.all() }
            }
        };
        if self.settings.this_node {
            let comma = if query.fields.is_empty() { "" } else { "," };
            query.fields.push_str(&format!("{comma}spec.nodeName={}", context.own_name()?));
        }
        Ok(query)
    }

    /// From the watch, or from a list that is sent now.
    async fn objects(
        &self,
        context: &StepContext,
        query: &ListParams,
        is_fresh: bool,
    ) -> Result<Vec<Rc<Outline>>, Reason> {
        async fn get<T: Item>(
            context: &StepContext,
            query: &ListParams,
            is_fresh: bool,
        ) -> Result<Vec<Rc<T>>, Error> {
            if is_fresh { context.relist(query).await } else { context.watch(query).await }
        }
        let objects = match self.settings.jsonpath {
            Some(_) => get::<Whole>(context, query, is_fresh)
                .await
                .map(|all| all.iter().map(|whole| whole.0.clone()).collect()),
            None => get(context, query, is_fresh).await,
        };
        objects.map_err(|error| self.target.explain(error))
    }

    fn is_rollout(&self) -> bool {
        let config::Wait { condition, jsonpath, exists, .. } = &self.settings;
        condition.is_none() && jsonpath.is_none() && exists.is_none()
    }

    /// What was reached, if every object is done.
    fn judge(&self, query: &ListParams, objects: &[Rc<Outline>]) -> Result<String, Reason> {
        if objects.is_empty() {
            return Err(match self.target.name.name.as_ref().filter(|_| !self.settings.this_node) {
                Some(name) => Reason::ObjectAbsent(query.resource.object(&query.namespace, name).into()),
                None => Reason::NoMatch(query.clone().into()),
            });
        }
        let (mut done, mut lags, mut leaving) = (Vec::new(), Vec::new(), Vec::new());
        for outline in objects {
            let live = outline.open();
            let object = live.address(&query.resource).to_string();
            // A Job's end still counts while the Job is being cleaned up.
            let has_ended = query.resource == ApiResource::jobs() && self.settings.condition.is_some();
            let is_leaving = live.is_terminating() && !has_ended;
            let failure = diagnosis::has_failed(&query.resource, &live);
            let verdict = match (&self.settings.condition, &self.settings.jsonpath) {
                (Some(condition), _) => judge::condition(&live, condition),
                (_, Some(path)) => judge::value(live, path, &query.resource),
                _ if self.is_rollout() => judge::rollout(&live, &query.resource.kind),
                _ => Ok(()),
            };
            match verdict {
                Ok(()) if is_leaving => leaving.push((object, "it is being deleted".into())),
                Ok(()) => done.push(object),
                Err(Lag::Behind(_)) if let Some(why) = failure => {
                    return Err(Reason::JobFailed { object, why, root: Root::default() });
                }
                Err(Lag::Behind(why)) => lags.push((object, why)),
                Err(Lag::Unusable(cause)) => return Err(Reason::JsonPathUnusable { object, cause }),
                Err(Lag::NoRollout) => return Err(Reason::NoRollout { object, root: Root::default() }),
                Err(Lag::ProgressDeadline) => {
                    return Err(Reason::ProgressDeadline { object, root: Root::default() });
                }
            }
        }
        // One that is being deleted does not count, but it does not hold up a wait that others meet.
        if done.is_empty() {
            lags.append(&mut leaving);
        }
        if !lags.is_empty() {
            return Err(Reason::NotDone { lags, root: Root::default() });
        }
        let reached = match (&self.settings.condition, &self.settings.jsonpath) {
            (Some(condition), _) => format!("{}={}", condition.kind, condition.status),
            (_, Some(path)) => {
                format!("{} is {}", path.path, judge::shown(path.value.as_deref(), &query.resource))
            }
            _ => if self.is_rollout() { "rolled out" } else { "exists" }.into(),
        };
        Ok(format!("{}: {reached}", text::some_of(done, ", ")))
    }

    /// What was reached before, if this node is still no concern of the DaemonSets.
    async fn still_done_elsewhere(&self, context: &StepContext) -> Result<Option<String>, Reason> {
        let Some(done) = self.done_elsewhere.borrow().clone() else { return Ok(None) };
        let own = context.node(&context.own_name()?).await?;
        let does_not_fit = |own: &Node| {
            done.elsewhere.iter().all(|placement| placement.fit(own, &self.untaint) == NodeFit::DoesNotFit)
        };
        if own.as_deref().is_none_or(does_not_fit) {
            return Ok(Some(done.reached));
        }
        self.done_elsewhere.take();
        Ok(None)
    }

    async fn examine(
        &self,
        context: &StepContext,
        query: &ListParams,
        is_fresh: bool,
    ) -> Result<Done, Reason> {
        let records = self.holders.records(context).await?;
        let objects = self.objects(context, query, is_fresh).await?;
        self.holders.check(context, &records, &query.resource, &objects)?;
        let scope = (query, self.settings.selector.as_ref());
        let objects = &finished::add_cleaned_up(context, &self.jobs, scope, objects).await?;
        let mut verdict = match self.judge(query, objects) {
            Ok(reached) if query.resource.kind == "DaemonSet" && self.is_rollout() => {
                let elsewhere =
                    daemonset::weigh_this_node(context, &query.resource, objects, &self.untaint).await;
                elsewhere.map(|elsewhere| Done { reached, elsewhere })
            }
            verdict => verdict.map(|reached| Done { reached, elsewhere: Vec::new() }),
        };
        let (named, root) = match &mut verdict {
            Err(Reason::NotDone { lags, root }) => {
                (lags.iter().map(|(object, _)| object).take(20).collect(), root)
            }
            Err(
                Reason::NoRollout { object, root }
                | Reason::ProgressDeadline { object, root }
                | Reason::JobFailed { object, root, .. },
            ) => (vec![&*object], root),
            _ => return verdict,
        };
        *root = causes::root(context, query, objects, &named).await;
        verdict
    }

    /// The watch can say that it is not done, or still is. That it has come to be done is believed only
    /// from a fresh list.
    async fn observe(&self, context: &StepContext) -> Result<Decision, Reason> {
        let query = self.query(context).await?;
        if context.trigger != Trigger::Start {
            let done = self.examine(context, &query, false).await?;
            if self.settings.keep && context.trigger == Trigger::Recheck {
                return Ok(Decision::Holds(done.reached));
            }
        }
        context.checkpoint().await?;
        let done = self.examine(context, &query, true).await?;
        if self.settings.keep {
            return Ok(Decision::Holds(done.reached));
        }
        if self.holders.may_change_later && !self.has_looked_again.get() {
            self.provisional.replace(Some((done.reached.clone(), context.recheck_before_ready())));
            return Ok(Decision::Holds(done.reached));
        }
        if done.elsewhere.is_empty() {
            return Ok(Decision::Done(done.reached));
        }
        self.done_elsewhere.replace(Some(done.clone()));
        Ok(Decision::Holds(done.reached))
    }
}

impl Step for Wait {
    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        if let Some((reached, recheck)) = self.provisional.take() {
            if !recheck.is_due() {
                self.provisional.replace(Some((reached.clone(), context.recheck_before_ready())));
                return Ok(Decision::Holds(reached));
            }
            self.has_looked_again.set(true);
        }
        if let Some(reached) = self.still_done_elsewhere(context).await? {
            return Ok(Decision::Holds(reached));
        }
        let began = self.began.get().unwrap_or_else(clock::now);
        self.began.set(Some(began));
        let observed = self.observe(context).await;
        // With `keep`, each lapse gets the whole timeout.
        self.began.set(observed.is_err().then_some(began));
        let Some(limit) = self.settings.timeout.filter(|_| !context.planning) else { return observed };
        let left = limit.0.saturating_sub(clock::since(began));
        match observed {
            Err(reason) if !left.is_zero() => {
                context.recheck_in(left);
                Err(reason)
            }
            // It goes on watching, so that a late success still counts.
            Err(reason) if !reason.kind().blocks() => Err(Reason::TimedOut { limit, cause: reason.into() }),
            other => other,
        }
    }
}
