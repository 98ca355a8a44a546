//! Sets the Node condition to False while a step keeps ready from holding. The step `ready` sets it to True.

use std::rc::Rc;
use std::time::Duration;

use super::heartbeat::{Heartbeat, agent_report};
use super::site_report;
use crate::change::Change;
use crate::clock::Instant;
use crate::graph::{
    Assessment, Context, Rate, RateLimiter, Reader, Reason, STILL_CHANGING, State, Step, StepStatus,
    WriteResult,
};
use crate::input::text;
use crate::scheduling::node::{Node, NodeCondition};
use crate::scheduling::report::{SiteReport, TrialState};

/// How often a new root cause is written while the step and its state stay the same.
const REWORDINGS: Rate = Rate { burst: 5, interval: Duration::from_secs(60), refills_at_once: false };
/// At a first boot, steps and pods turn healthy one after another. Details that change sooner than this are not written.
const REPORT_DELAY: Duration = Duration::from_secs(5);
pub const MAX_MESSAGE_LENGTH: usize = 900;

#[derive(Clone)]
pub struct NotReadyCondition {
    site: Option<SiteReport>,
    /// Whether the condition had a root cause when it was last seen to be up to date.
    had_root_cause: bool,
    rewordings: Option<RateLimiter>,
    /// What the Node lacks, and since when.
    unreported: Option<(Details, Instant)>,
    heartbeat: Heartbeat,
}

/// What has changed while the step, its state and its root cause have not.
#[derive(Clone, Default, PartialEq)]
struct Details {
    unhealthy_steps: Option<Vec<String>>,
    trial: Option<Option<TrialState>>,
    /// The words around the root cause, such as how many pods are available.
    message: Option<String>,
}

impl NotReadyCondition {
    pub fn new(site: Option<SiteReport>) -> Self {
        Self {
            site,
            had_root_cause: false,
            rewordings: None,
            unreported: None,
            heartbeat: Heartbeat::default(),
        }
    }

    /// When the condition may be written for these details alone. It is `None` if the Node lacks none.
    fn due_at(&mut self, details: Details, now: Instant) -> Option<Instant> {
        self.unreported.take_if(|(known, _)| *known != details);
        if details == Details::default() {
            return None;
        }
        Some(self.unreported.get_or_insert((details, now)).1 + REPORT_DELAY)
    }

    /// The condition says which step holds ready back, how, and the root cause. Without a root cause, new wording is not written.
    fn decide(&mut self, node: &Rc<Node>, site: Option<SiteReport>, context: &Context) -> Assessment {
        let up_to_date = Assessment::holds("the condition is up to date");
        // Slow writes only withdraw ready. Another write to the Node could be what makes them conflict.
        let counts = |holdup: &&StepStatus| holdup.state != State::Changing || node.is_bootstrapped();
        let Some(holdup) = context.holdup.as_ref().filter(counts) else { return up_to_date };
        let reason = if holdup.state == State::Blocked { "Blocked" } else { "Waiting" };
        let step = format!("{}: ", holdup.name);
        let message = text::clip(&format!("{step}{}", holdup.reason), MAX_MESSAGE_LENGTH);
        let names_this_holdup = |stored: &&NodeCondition| {
            !stored.ready
                && site.as_ref().is_none_or(|site| node.is_on_generation(site.generation))
                && stored.reason == reason
                && stored.message.strip_prefix(&step).is_some_and(|why| !why.starts_with(STILL_CHANGING))
        };
        if let Some(stored) = node.condition.as_ref().filter(names_this_holdup) {
            let root_cause = holdup.root_cause();
            let is_current = match root_cause {
                "" => !self.had_root_cause,
                _ => stored.message.contains(root_cause),
            };
            if is_current || stored.message == message {
                self.had_root_cause = !root_cause.is_empty();
                let reported = node.site.as_ref().map(|stored| &stored.unhealthy);
                let steps = site.as_ref().map(|site| &site.unhealthy);
                let reported_trial = node.site.as_ref().and_then(|stored| stored.trial);
                let details = Details {
                    trial: site.as_ref().map(|site| site.trial).filter(|&trial| trial != reported_trial),
                    unhealthy_steps: steps.filter(|&steps| Some(steps) != reported).cloned(),
                    message: (self.had_root_cause && stored.message != message).then(|| message.clone()),
                };
                match self.due_at(details, context.now) {
                    Some(due) if due <= context.now => {}
                    due => return up_to_date.with_recheck(due),
                }
            }
            let next = self.rewordings.and_then(|limiter| REWORDINGS.next_allowed(&limiter, context.now));
            if next.is_some() {
                return up_to_date.with_recheck(next);
            }
            self.rewordings = Some(REWORDINGS.count(self.rewordings, context.now));
        }
        let condition = NodeCondition { ready: false, reason: reason.into(), message };
        Assessment::changing([Change::condition(node, condition, site, agent_report(node, context))])
    }
}

impl Step for NotReadyCondition {
    /// Our Node, and the report that goes with the condition.
    type Observed = (Rc<Node>, Option<SiteReport>);

    async fn observe(&mut self, reader: &Reader) -> Result<Self::Observed, Reason> {
        let node = reader.own_node().await?;
        let report = self.site.as_ref().filter(|_| reader.context.holdup.is_some());
        // Ready must be withdrawn even if the head cannot be read.
        let report = site_report::allowed(reader, &node, report).await.unwrap_or_default();
        let report = report.map(|report| site_report::while_not_ready(reader, &node, report));
        Ok((node, report))
    }

    fn assess(&mut self, (node, site): Self::Observed, context: &Context) -> Assessment {
        let assessment = self.decide(&node, site, context);
        if assessment.changes.is_empty() {
            self.heartbeat.add_to(assessment, &node, context)
        } else {
            assessment
        }
    }

    fn on_written(&mut self, result: WriteResult, now: Instant) {
        self.heartbeat.on_written(&result, now);
    }
}
