//! What the step `site` does about what it has read. There is no I/O here.

use std::rc::Rc;
use std::time::Duration;

use super::keeper::SiteKeeper;
use super::observe::{Observed, ObservedSite};
use super::reasons;
use crate::api::resource::ObjectRef;
use crate::change::{Change, Write};
use crate::graph::{Assessment, Context, Note, Reason};
use crate::input::text;
use crate::site::generation::{MachineNote, Proposal, ProposedContent, Upkeep, UpkeepOf};
use crate::site::migration::Migration;
use crate::site::rules::{self, Cause, Ruling};
use crate::site::store::{self, SiteSecret, UnreadableSecret};
use crate::site::{
    Active, Generation, LastSeen, LoaderRequest, Origin, Parts, Readiness, RenderedWith, Site,
};
use crate::template::facts;

/// The reason of the change that makes generation 1.
pub const FIRST_GENERATION: &str = "FirstGeneration";
/// How long to wait for this machine's files to be rendered before the active generation runs. They may replace it.
const RENDERING_GRACE_PERIOD: Duration = Duration::from_secs(5);
/// Granting a right causes no event in a watch, so the step asks again.
const FORBIDDEN_RECHECK_INTERVAL: Duration = Duration::from_secs(600);

impl SiteKeeper {
    pub(super) fn decide(&mut self, observed: Observed, context: &Context) -> Assessment {
        match observed {
            Observed::NoSite => Assessment::holds(""),
            Observed::Forbidden => {
                Assessment::holds("").with_recheck(context.now + FORBIDDEN_RECHECK_INTERVAL)
            }
            Observed::Deleted(secrets) => Assessment::changing(secrets.into_iter().filter_map(put_back)),
            Observed::Site(observed) => {
                self.decide_on_site(&observed, context).unwrap_or_else(Assessment::from)
            }
        }
    }

    fn decide_on_site(&mut self, observed: &ObservedSite, context: &Context) -> Result<Assessment, Reason> {
        let head = &observed.head;
        // Open records show that the nodes went back to the earlier release, whatever they still report.
        let has_open_records = observed.records.iter().any(|record| record.is_open());
        if head.active().is_none() && !observed.reporting_nodes.is_empty() && !has_open_records {
            return Err(reasons::head_missing());
        }
        let is_rendered = self.is_rendered(observed);
        if is_rendered && let Some(request) = self.missing_renderings(observed) {
            return Ok(Assessment {
                request: Some(request),
                ..reasons::loading("this machine's files").into()
            });
        }
        let ruling = is_rendered.then(|| rules::rule(head, &self.files.offer, self.last_seen(observed)));
        let must_start_active_before_retrying = self.has_failed_to_propose
            && matches!(&observed.content, Some(Ok(active)) if !self.runs(&active.generation));
        if let Some(Ruling::Propose(cause)) = ruling.filter(|_| !must_start_active_before_retrying) {
            return self.propose(cause, observed);
        }
        let Some((generation, content)) = head.active().zip(observed.content.as_ref()) else {
            return Ok(self.without_site(is_rendered));
        };
        match content {
            Err(unreadable) => self.store_again(generation, unreadable, observed),
            Ok(active) if self.runs(generation) => Ok(self.keep(active, ruling, observed)),
            Ok(active) => self.start(active, context),
        }
    }

    /// Whether the files can be proposed, and have been rendered with the facts that the cluster has now.
    fn is_rendered(&self, observed: &ObservedSite) -> bool {
        let mut rendered_with = self.files.offer.facts.iter();
        self.files.can_propose()
            && rendered_with.all(|then| observed.facts.as_ref().is_some_and(|now| then.used.are_among(now)))
    }

    /// The head's digests may be from other facts. To compare with them, the files must be rendered with those too.
    fn missing_renderings(&self, ObservedSite { head, .. }: &ObservedSite) -> Option<LoaderRequest> {
        let offer = &self.files.offer;
        let own = offer
            .facts
            .as_ref()
            .filter(|_| head.active().is_some_and(|active| active.digest != offer.digest))?;
        let of_active = head.active().and_then(|active| active.facts.as_ref()).map(|facts| &facts.all);
        let mut missing = Vec::from_iter(head.fact_sets.iter().chain(of_active).cloned());
        missing.retain(|facts| {
            !own.used.are_among(facts) && offer.other_renderings.iter().all(|(known, _)| known != facts)
        });
        missing.sort();
        missing.dedup();
        (!missing.is_empty()).then_some(LoaderRequest::Render(missing))
    }

    /// Whether another process on this machine has noted newer files. Ours then do not count as an edit.
    fn is_overtaken(&self, observed: &ObservedSite) -> bool {
        let Some(entry) = observed.machine.as_ref().and_then(|machine| observed.head.machines.get(machine))
        else {
            return false;
        };
        if entry.digest == self.files.offer.digest {
            self.files.noted_at.get_or_init(|| entry.serial);
            return false;
        }
        entry.process != observed.process
            && self.files.noted_at.get().is_some_and(|&ours| ours < entry.serial)
    }

    fn last_seen<'a>(&self, observed: &'a ObservedSite) -> Option<&'a LastSeen> {
        observed.head.machines.get(observed.machine.as_ref()?).filter(|_| !self.is_overtaken(observed))
    }

    /// The machine's entry to write into the head. It is `None` if the head has it already.
    fn machine_note(&self, observed: &ObservedSite, is_blocked: bool) -> Option<MachineNote> {
        let machine = observed.machine.clone().filter(|_| !self.is_overtaken(observed))?;
        let seen = LastSeen {
            digest: self.files.offer.digest.clone(),
            rendered_again: None,
            source: self.files.source.clone(),
            is_blocked,
            process: observed.process.clone(),
            serial: 0,
        };
        // Different texts can give the same site, so a new `source` alone causes no write.
        let is_known = self
            .last_seen(observed)
            .is_some_and(|old| old.digest == seen.digest && old.is_blocked == is_blocked);
        let facts = self.files.offer.facts.as_ref().map(|facts| facts.all.clone());
        (!is_known).then_some(MachineNote { machine, seen, facts })
    }

    fn propose(&self, cause: Cause, observed: &ObservedSite) -> Result<Assessment, Reason> {
        let ObservedSite { head, node_name, records, .. } = observed;
        let offer = &self.files.offer;
        let migration =
            Migration::plan(records, &self.files, node_name).map_err(reasons::migration_held_up)?;
        let migrated = migration.as_ref().map(|migration| migration.entries.clone()).unwrap_or_default();
        let why = match cause {
            Cause::NoSite if migration.is_some() => "from the earlier release's records",
            Cause::NoSite => "because the cluster had no site",
            Cause::NewFacts => "because the cluster's facts have changed",
            Cause::HigherVersionOrRevision => "because they have a higher version or revision",
            Cause::Changed => "because they have changed",
        };
        let content = ProposedContent::New(self.files.site.clone());
        let origin = Origin::new(&format!("node {node_name}"));
        let mut proposal = Proposal::new(head, &observed.reporting_nodes, content, offer.clone(), origin);
        proposal.needs_no_reports = head.active().is_none() && observed.reporting_nodes.is_empty();
        proposal.note = self.machine_note(observed, false);
        proposal.migration = migration;
        let generation = proposal.generation(Parts::default());
        let earlier = observed.content.as_ref().and_then(|content| content.as_ref().ok());
        let mut diff = vec![format!("+ {} from this machine's files, {why}", generation.title())];
        diff.extend(earlier.iter().flat_map(|earlier| step_lines(&self.files.site, &earlier.site)));
        let replaced = head.active().filter(|_| rules::goes_back(head, offer));
        let warning = replaced.map(|replaced| format!("this takes the site back from {}", replaced.title()));
        let summary = format!("made this machine's files {}, {why}", generation.title());
        let summary = text::join([summary].into_iter().chain(warning.clone()), "; ");
        let write = Write::Store {
            goal: format!("{} {}", proposal.number, offer.digest),
            transaction: Rc::new(proposal),
        };
        let event = match (cause, &warning) {
            (Cause::NoSite, _) => FIRST_GENERATION,
            (_, Some(_)) => "WentBack",
            _ => "NewGeneration",
        };
        let change = Change {
            is_alarming: warning.is_some(),
            ..Change::new(store::head_address(), event, diff, &summary, write)
        };

        // A plan goes on with the steps of the generation that a run would make.
        let active =
            Active { migrated: migrated.into(), ..Active::new(&generation, self.files.site.clone()) };
        let holds = Assessment::holds(self.files.report(&active).to_string());
        Ok(Assessment { request: Some(LoaderRequest::Run(Some(active.into()))), ..holds }
            .with_changes([change.with_warning(warning)]))
    }

    fn without_site(&self, is_rendered: bool) -> Assessment {
        if self.running.is_some() {
            return Assessment {
                request: Some(LoaderRequest::Run(None)),
                ..reasons::loading("this machine's files").into()
            };
        }
        match self.files.readiness {
            _ if is_rendered => Assessment::holds("all of its tables are disabled"),
            Readiness::Final => Reason::object_absent(&facts::address()).into(),
            _ => reasons::files_pending().into(),
        }
    }

    /// An agent that runs the generation still has its content.
    fn store_again(
        &self,
        generation: &Generation,
        unreadable: &UnreadableSecret,
        observed: &ObservedSite,
    ) -> Result<Assessment, Reason> {
        let running = self.running.as_ref().filter(|_| self.runs(generation));
        let running = running.ok_or_else(|| reasons::content_unreadable(generation, unreadable))?;
        let title = generation.title();
        let upkeep = UpkeepOf(observed.head.clone(), Upkeep::StoreAgain(running.site.clone()));
        let diff = format!("~ store {title} again, because {unreadable}");
        let change = restoration(
            store::head_address(),
            diff,
            &format!("stored {title} again, because {unreadable}"),
            upkeep,
        );
        Ok(Assessment::holds(self.files.report(running).to_string()).with_changes([change]))
    }

    fn start(&mut self, active: &Active, context: &Context) -> Result<Assessment, Reason> {
        if self.running.is_none() && self.files.readiness != Readiness::Final {
            let grace_end = *self.files_pending_since.get_or_insert(context.now) + RENDERING_GRACE_PERIOD;
            if context.now < grace_end {
                return Err(reasons::files_pending().until(grace_end));
            }
        }
        let was_requested =
            self.requested.replace(active.generation.clone()).is_some_and(|last| last.is(&active.generation));
        if let Some(refusal) = context.loader_reason.clone().filter(|_| was_requested) {
            return Err(refusal);
        }
        let request = Some(LoaderRequest::Run(Some(active.clone().into())));
        Ok(Assessment { request, ..reasons::loading(&active.generation.title()).into() })
    }

    /// The agent runs the active generation. `ruling` is `None` if its files offer nothing for now.
    fn keep(&self, active: &Active, ruling: Option<Ruling>, observed: &ObservedSite) -> Assessment {
        let head = &observed.head;
        let report = self.files.report(active);
        let mut holds = report.to_string();
        let rendered_with = head.active().and_then(|active| active.facts.as_ref());
        if rendered_with.zip(observed.facts.as_ref()).is_some_and(|(then, now)| !then.used.are_among(now)) {
            holds.push_str("; it was rendered for other facts than the cluster has now");
        }
        let mut assessment = Assessment::holds(holds);
        if ruling == Some(Ruling::Blocked) {
            assessment.fail(reasons::not_current(&active.generation));
        }
        if report.is_outdated() {
            let warning = "this machine's files differ, and are not applied".into();
            let diff = step_lines(&self.files.site, &active.site).collect();
            assessment.notes.push(Note { object: "this machine".into(), diff, warning, is_drift: false });
        }

        let upkeep =
            |goal, upkeep| Change::bookkeeping(store::head_address(), goal, UpkeepOf(head.clone(), upkeep));
        let note = ruling.and_then(|ruling| self.machine_note(observed, ruling == Ruling::Blocked));
        let is_unnoted =
            |facts: &RenderedWith| rendered_with.is_none_or(|then| !then.used.are_among(&facts.all));
        let facts = self
            .files
            .offer
            .facts
            .clone()
            .filter(|facts| ruling == Some(Ruling::NothingToDo) && is_unnoted(facts));
        if note.is_some() || facts.is_some() {
            let goal = format!("{:?} {facts:?}", note.as_ref().map(|note| (&note.machine, &note.seen)));
            assessment.changes.push(upkeep(goal, Upkeep::Note { note, facts }));
        }
        let garbage = Vec::from_iter(
            observed.parts.iter().filter(|part| part.is_garbage(head)).map(|part| (**part).clone()),
        );
        if !garbage.is_empty() {
            let goal = text::join(garbage.iter().map(|part| &part.address.name), " ");
            assessment.changes.push(upkeep(goal, Upkeep::Collect(garbage)));
        }
        assessment
    }
}

fn step_lines(site: &Site, earlier: &Site) -> impl Iterator<Item = String> {
    site.changes_from(earlier).into_iter().map(|(sign, step)| format!("{sign} {step}"))
}

fn restoration(object: ObjectRef, diff: String, summary: &str, upkeep: UpkeepOf) -> Change {
    Change::new(
        object,
        "Restored",
        vec![diff],
        summary,
        Write::Store { transaction: Rc::new(upkeep), goal: "restore".into() },
    )
}

fn put_back(secret: SiteSecret) -> Option<Change> {
    let address = store::address(&secret.name);
    let upkeep = UpkeepOf(Default::default(), Upkeep::PutBack(address.clone(), secret.content.ok()?));
    Some(restoration(address, "+ create again".into(), "created again, because it had been deleted", upkeep))
}
