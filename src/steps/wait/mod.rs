//! `wait.NAME`: a rollout has finished, or objects exist or have a condition or a value.

mod finished;
mod holders;
mod readiness;

use std::rc::Rc;
use std::sync::Arc;

use super::api::API;
use super::apply_step::ApplyStep;
use super::charts::HelmStep;
use super::daemonset::{self, NodeFit, ObservedNode, Placement};
use super::lookup::{TypeLookup, type_not_served};
use super::node::NODE;
use super::ordering::{self, StepOrder};
use super::root_cause;
use super::site_steps::SiteSteps;
use crate::api::resource::ListParams;
use crate::api::wire::outline::{Outline, Whole};
use crate::clock::Instant;
use crate::config::{self, ResourceName, Untaint};
use crate::graph::{Assessment, Context, Reader, Reason, ReasonKind, RootCause, Step, StepSpec, Trigger};
use crate::input::text;
use crate::scheduling::node::Node;
use crate::site::SiteStep;
use finished::AppliedJob;
pub(super) use holders::Holders;
use readiness::WaitTimes;

pub fn steps(shared: &SiteSteps, untaint: &Untaint, order: &StepOrder) -> Vec<StepSpec> {
    let site = &shared.site;
    let applies = ApplyStep::all(site).filter(|_| !site.wait.is_empty());
    let jobs: Arc<[_]> = applies.flat_map(|step| AppliedJob::all_of(&step)).collect();
    let charts = Vec::from_iter(HelmStep::all(shared));
    let mut changers = ordering::holders_of_waits(site);
    let mut specs = Vec::new();
    for (name, SiteStep { table, .. }) in &site.wait {
        let name = format!("wait.{name}");
        let mut changers = changers.remove(&name).unwrap_or_default();
        changers.retain(|step| !order.comes_after(step, &name));
        let holders = Holders {
            applies: changers.iter().filter_map(|step| ApplyStep::named(site, step)).collect(),
            charts: charts.iter().filter(|chart| !order.comes_after(&chart.name, &name)).cloned().collect(),
            jobs: jobs.clone(),
            may_change_later: !changers.is_empty(),
            inventory: shared.inventory.clone(),
        };
        let Some(target) = &table.resource else { continue };
        let step = Wait::new(target, table, untaint, holders);
        let after = if table.this_node { NODE } else { API };
        specs.push(StepSpec::new(&name, &[after], step).placed(&table.after, table.optional));
    }
    specs
}

#[derive(Clone)]
pub struct Wait {
    target: TypeLookup,
    table: config::Wait,
    untaint: Untaint,
    holders: Holders,
    progress: Progress,
    /// The look before ready has begun, so the next success is final.
    has_looked_again: bool,
    /// When the timeout began. A progress deadline counts from then too.
    waiting_since: Option<Instant>,
}

/// The texts say what was reached.
#[derive(Clone)]
enum Progress {
    Open,
    /// Another step may still change the objects, so they are looked at once more when all other steps hold.
    DoneForNow(String),
    /// These DaemonSets rolled out without this node. They are looked at again if it comes to fit one, as it may when
    /// a later step labels it.
    DoneElsewhere(String, Vec<Placement>),
}

pub enum Observed {
    /// Nothing calls for another look, so the progress stands.
    Unchanged,
    Objects(Box<ObservedObjects>),
    Failed(Reason),
}

pub struct ObservedObjects {
    pub query: ListParams,
    /// Jobs that have been cleaned up since their end are among them.
    pub objects: Vec<Rc<Outline>>,
    /// It is read once DaemonSets have rolled out by their own status.
    pub own_node: Option<ObservedNode>,
    /// It is looked for only if an object is not done.
    pub root_cause: RootCause,
}

impl Step for Wait {
    type Observed = Observed;

    async fn observe(&mut self, reader: &Reader) -> Result<Observed, Reason> {
        match &self.progress {
            Progress::Open => {}
            Progress::DoneForNow(_) if !reader.context.is_before_ready => return Ok(Observed::Unchanged),
            Progress::DoneForNow(_) => self.has_looked_again = true,
            Progress::DoneElsewhere(_, placements) => {
                let own = reader.node(&reader.own_name()?).await?;
                let misses = |own: &Node| {
                    placements.iter().all(|pods| pods.fit(own, &self.untaint) == NodeFit::DoesNotFit)
                };
                if own.as_deref().is_none_or(misses) {
                    return Ok(Observed::Unchanged);
                }
            }
        }
        self.progress = Progress::Open;
        Ok(self.observe_confirmed(reader).await.map_or_else(Observed::Failed, Observed::Objects))
    }

    fn assess(&mut self, observed: Observed, context: &Context) -> Assessment {
        let result = match observed {
            Observed::Unchanged => return self.assess_progress(),
            Observed::Failed(reason) => Err(reason),
            Observed::Objects(observed) => self.check(&observed, context),
        };
        let (reached, elsewhere) = match result {
            Ok(done) => done,
            Err(reason) => {
                self.waiting_since.get_or_insert(context.began);
                return self.with_timeout(reason, context.began).into();
            }
        };
        // With `keep`, each lapse gets the whole timeout.
        self.waiting_since = None;
        if self.table.keep {
            return Assessment::holds(reached);
        }
        self.progress = if self.holders.may_change_later && !self.has_looked_again {
            Progress::DoneForNow(reached)
        } else if !elsewhere.is_empty() {
            Progress::DoneElsewhere(reached, elsewhere)
        } else {
            return Assessment::done(reached);
        };
        self.assess_progress()
    }
}

impl Wait {
    pub fn new(name: &ResourceName, table: &config::Wait, untaint: &Untaint, holders: Holders) -> Self {
        Self {
            target: TypeLookup::new(name),
            table: table.clone(),
            untaint: untaint.clone(),
            holders,
            progress: Progress::Open,
            has_looked_again: false,
            waiting_since: None,
        }
    }

    /// The watch can say that the wait is not done, or still is. That it has come to be done is believed only from
    /// a fresh list.
    async fn observe_confirmed(&mut self, reader: &Reader) -> Result<Box<ObservedObjects>, Reason> {
        let query = self.query(reader).await?;
        if reader.context.trigger != Trigger::Start {
            let (watched, is_done) = self.observe_objects(reader, &query, false).await?;
            if !is_done || (self.table.keep && reader.context.trigger == Trigger::Recheck) {
                return Ok(watched);
            }
        }
        reader.checkpoint().await?;
        Ok(self.observe_objects(reader, &query, true).await?.0)
    }

    async fn query(&mut self, reader: &Reader) -> Result<ListParams, Reason> {
        let resource = self.target.find(reader).await?.ok_or_else(|| type_not_served(&self.target.name))?;
        let namespace = self.table.namespace.as_deref().unwrap_or("default");
        let labels = text::join(&self.table.selector, "");
        let mut query = match &self.target.name.name {
            Some(name) => resource.object(namespace, name).query(),
            None => ListParams { labels, ..resource.select(namespace, "") },
        };
        if self.table.this_node {
            let comma = if query.fields.is_empty() { "" } else { "," };
            query.fields.push_str(&format!("{comma}spec.nodeName={}", reader.own_name()?));
        }
        Ok(query)
    }

    /// It also returns whether the objects are done, which decides what else is read.
    async fn observe_objects(
        &mut self,
        reader: &Reader,
        query: &ListParams,
        is_fresh: bool,
    ) -> Result<(Box<ObservedObjects>, bool), Reason> {
        let inventory = self.holders.read_inventory(reader).await?;
        let outlines = |all: Vec<Rc<Whole>>| all.iter().map(|whole| whole.0.clone()).collect();
        let objects = match self.table.jsonpath {
            Some(_) => reader.list::<Whole>(query, is_fresh).await.map(outlines),
            None => reader.list(query, is_fresh).await,
        };
        let objects = objects.inspect_err(|error| self.target.forget_if_gone(error))?;
        self.holders.check(&inventory, &query.resource, &objects)?;
        let selector = self.table.selector.as_ref();
        let Holders { inventory, jobs, .. } = &self.holders;
        let objects = finished::add_cleaned_up(reader, inventory, jobs, query, selector, objects).await?;
        let objects = self.without_unready_nodes(reader, query, objects).await?;
        let root_cause = RootCause::default();
        let mut observed = ObservedObjects { query: query.clone(), objects, own_node: None, root_cause };
        let mut result = self.check(&observed, &reader.context);
        if result.is_ok() && self.awaits_daemonsets(query) {
            observed.own_node = Some(ObservedNode::read(reader, &observed.objects, &self.untaint).await?);
            result = self.check(&observed, &reader.context);
        }
        if let Some(reason) = result.as_ref().err().filter(|reason| readiness::has_root_cause(reason)) {
            observed.root_cause = root_cause::root(reader, query, &observed.objects, &reason.objects).await;
        }
        Ok((observed.into(), result.is_ok()))
    }

    fn awaits_daemonsets(&self, query: &ListParams) -> bool {
        query.resource.kind == "DaemonSet" && self.table.is_rollout()
    }

    async fn without_unready_nodes(
        &self,
        reader: &Reader,
        query: &ListParams,
        mut objects: Vec<Rc<Outline>>,
    ) -> Result<Vec<Rc<Outline>>, Reason> {
        for outline in objects.iter_mut().filter(|_| self.awaits_daemonsets(query)) {
            if let Some(adjusted) = daemonset::without_unready_nodes(reader, &outline.open()).await? {
                *outline = Outline::of(&adjusted).into();
            }
        }
        Ok(objects)
    }

    /// If every object is done: what was reached, and the DaemonSets that did without this node.
    fn check(
        &self,
        observed: &ObservedObjects,
        context: &Context,
    ) -> Result<(String, Vec<Placement>), Reason> {
        let ObservedObjects { query, objects, own_node, root_cause } = observed;
        let times = WaitTimes { since: self.waiting_since.unwrap_or(context.began), now: context.began };
        let reached = readiness::check_all(&self.table, query, objects, root_cause, times)?;
        let elsewhere = own_node.as_ref().map(|node| node.check(&query.resource, &self.untaint)).transpose();
        let elsewhere = elsewhere.map_err(|lags| readiness::not_done(&lags, root_cause.clone()))?;
        Ok((reached, elsewhere.unwrap_or_default()))
    }

    fn assess_progress(&self) -> Assessment {
        match &self.progress {
            Progress::DoneForNow(reached) => {
                Assessment { recheck_before_ready: true, ..Assessment::holds(reached) }
            }
            Progress::DoneElsewhere(reached, _) => Assessment::holds(reached),
            Progress::Open => readiness::not_done(&[], RootCause::default()).into(),
        }
    }

    /// Only a read that `began` after the deadline shows a timeout. The step then goes on watching, so that a late success still counts.
    fn with_timeout(&mut self, reason: Reason, began: Instant) -> Reason {
        let Some(limit) = self.table.timeout.filter(|_| !reason.kind.blocks()) else { return reason };
        let deadline = self.waiting_since.unwrap_or(began) + limit.0;
        if began < deadline {
            return reason.until(deadline);
        }
        let kind = if reason.kind == ReasonKind::Failed { ReasonKind::Rejected } else { ReasonKind::Blocked };
        let remedy = if reason.root_cause.is_empty() { String::new() } else { reason.remedy.clone() };
        let root_cause =
            RootCause { cause: reason.root_cause.clone(), remedy, recheck_at: reason.recheck_at };
        let cause = format!("not done after {limit}: {}", text::one_line(&reason.cause));
        let timed_out = kind.reason("wait-timed-out", cause, "fix the cause, or raise its timeout");
        timed_out.because_of(root_cause).about(&reason.objects)
    }
}
