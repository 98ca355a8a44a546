//! Whether a companion holds, from its objects' health and from how long each has been unhealthy. There is no I/O here.

use std::collections::BTreeMap;
use std::time::Duration;

use super::observe::{CheckedObject, Observed, RolloutProgress};
use crate::api::resource::ApiResource;
use crate::clock::Instant;
use crate::config::Span;
use crate::graph::{Assessment, Context, Reason, ReasonKind};
use crate::health::Health;
use crate::input::text;

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(30);
/// A container without a probe is Ready until it crashes. Most that crash do so within their first seconds.
const MIN_UPTIME: Span = Span(Duration::from_secs(10));

#[derive(Clone)]
pub struct HealthTimer {
    grace: Span,
    /// The step has changed, and no object has been assessed yet. So what looks healthy may only just have started.
    has_just_changed: bool,
    /// By object, for those without a probe: since when its pods have been up, if that is not long enough yet.
    up_since: BTreeMap<String, Instant>,
    /// By object.
    unhealthy: BTreeMap<String, UnhealthyPeriod>,
}

#[derive(Clone, Copy)]
struct UnhealthyPeriod {
    /// When the object was first seen unhealthy, or when its rollout last updated a pod.
    since: Instant,
    /// The furthest that the rollout has come. A pod that replaces an evicted one is no progress.
    furthest: RolloutProgress,
}

impl UnhealthyPeriod {
    fn with_progress(self, rollout: RolloutProgress, now: Instant) -> Self {
        match rollout.updated_pods > self.furthest.updated_pods {
            true => Self { since: now, furthest: rollout },
            false if rollout.generation != self.furthest.generation => Self { furthest: rollout, ..self },
            false => self,
        }
    }
}

impl HealthTimer {
    pub fn new(grace: Span, has_just_changed: bool) -> Self {
        Self { grace, has_just_changed, up_since: BTreeMap::new(), unhealthy: BTreeMap::new() }
    }

    pub fn assess(&mut self, mut observed: Observed, context: &Context) -> Assessment {
        if !observed.unwritten.is_empty() {
            let cause =
                format!("once written, {} must become healthy", text::some_of(&observed.unwritten, ", "));
            return ReasonKind::Settling.reason("unhealthy", cause, "give it a moment").into();
        }
        self.require_min_uptime(&mut observed.objects, context);
        let unhealthy = self.note_periods(&observed.objects, context.now);
        // The grace period applies only while the Node's condition is True. So it never makes a node ready.
        let grace = if observed.is_condition_true { self.grace.0 } else { Duration::ZERO };
        let mut overdue = unhealthy.clone();
        overdue.retain(|(_, since)| grace.is_zero() || context.began >= *since + grace);
        let mut assessment = match (reason_for(&overdue, context), reason_for(&unhealthy, context)) {
            (Some(reason), _) => reason.into(),
            (None, Some(reason)) if observed.has_been_ready && context.has_held => Assessment::holds(
                format!("not healthy, for less than {} so far: {}", self.grace, reason.cause),
            ),
            // An agent that has just started does not report ready, and does not withdraw the condition either.
            (None, Some(mut reason)) => {
                reason.kind = ReasonKind::Settling;
                reason.into()
            }
            (None, None) => Assessment::holds(describe_healthy(&observed)),
        };
        for (object, since) in &unhealthy {
            let poll = (context.now - *since).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
            let grace_end = Some(*since + grace).filter(|_| !grace.is_zero());
            let limits = grace_end.into_iter().chain(deadline_of(object, *since));
            assessment.recheck_by(limits.filter(|&at| at > context.began).min());
            assessment.recheck_by(object.is_polled.then(|| context.now + poll));
            assessment.recheck_by(object.root_cause.recheck_at);
        }
        assessment.recheck_by(self.up_since.values().min().map(|since| *since + MIN_UPTIME.0));
        assessment.recheck_by(observed.recheck_at);
        Assessment { unhealthy: unhealthy.len(), ..assessment }
    }

    /// An object without a probe that has just turned healthy counts as settling, until it has stayed so for [`MIN_UPTIME`].
    fn require_min_uptime(&mut self, objects: &mut [CheckedObject], context: &Context) {
        let earlier = std::mem::take(&mut self.up_since);
        let has_just_changed = std::mem::take(&mut self.has_just_changed);
        for object in
            objects.iter_mut().filter(|object| object.lacks_probe && object.health == Health::Healthy)
        {
            let name = object.address.to_string();
            let since = earlier.get(&name).copied().unwrap_or(context.now);
            if (has_just_changed || self.unhealthy.contains_key(&name))
                && context.began < since + MIN_UPTIME.0
            {
                object.health = Health::InProgress(format!(
                    "a container has no readiness probe, so its pods must stay up for {MIN_UPTIME}"
                ));
                object.settling = Some("give it a readiness probe, or minReadySeconds");
                self.up_since.insert(name, since);
            }
        }
    }

    /// Returns each unhealthy object, with the start of its period.
    fn note_periods<'a>(
        &mut self,
        objects: &'a [CheckedObject],
        now: Instant,
    ) -> Vec<(&'a CheckedObject, Instant)> {
        let earlier = std::mem::take(&mut self.unhealthy);
        let note = |object: &'a CheckedObject| {
            let name = object.address.to_string();
            let first = UnhealthyPeriod { since: now, furthest: object.rollout };
            let period = earlier.get(&name).map_or(first, |period| period.with_progress(object.rollout, now));
            self.unhealthy.insert(name, period);
            (object, period.since)
        };
        objects.iter().filter(|object| object.health != Health::Healthy).map(note).collect()
    }
}

/// A progress deadline may have passed before our change. So it counts only once we have waited as long ourselves.
fn deadline_of(object: &CheckedObject, since: Instant) -> Option<Instant> {
    if let Health::PastDeadline(_, length) = object.health { Some(since + length) } else { None }
}

/// It names the object that has failed, or else the one whose root cause is known, and counts the others.
fn reason_for(unhealthy: &[(&CheckedObject, Instant)], context: &Context) -> Option<Reason> {
    let has_failed = |object: &CheckedObject, since| {
        matches!(object.health, Health::Failed(_))
            || deadline_of(object, since).is_some_and(|at| at <= context.began)
    };
    let &(first, since) = unhealthy.iter().min_by_key(|&&(object, since)| {
        (!has_failed(object, since), object.settling.is_some(), object.root_cause.cause.is_empty())
    })?;
    let others =
        (unhealthy.len() > 1).then(|| format!(" (and {})", text::count(unhealthy.len() - 1, "more object")));
    let about = |lag: &str| format!("{}{}: {lag}", first.address, others.unwrap_or_default());
    let remedy = "find out why with `nodestrap explain`, or list it in health_except";
    let reason = match &first.health {
        Health::Failed(why) if first.address.resource == ApiResource::jobs() => ReasonKind::Blocked.reason(
            "job-failed",
            about(why),
            "fix the cause and change the Job so that it runs again, or list it in health_except",
        ),
        Health::Failed(why) => ReasonKind::Blocked.reason("health-failed", about(why), remedy),
        _ if has_failed(first, since) => ReasonKind::Blocked.reason(
            "progress-deadline",
            about("it exceeded its progress deadline"),
            remedy,
        ),
        Health::InProgress(lag) if let Some(remedy) = first.settling => {
            ReasonKind::Waiting.reason("settling", about(lag), remedy)
        }
        Health::InProgress(lag) | Health::PastDeadline(lag, _) => {
            ReasonKind::Waiting.reason("unhealthy", about(lag), remedy)
        }
        Health::Healthy => return None,
    };
    let others = unhealthy.iter().map(|(object, _)| &object.address).filter(|other| **other != first.address);
    Some(reason.because_of(first.root_cause.clone()).about([&first.address].into_iter().chain(others)))
}

fn describe_healthy(observed: &Observed) -> String {
    let mut mentions = BTreeMap::<_, Vec<_>>::new();
    for object in &observed.objects {
        object
            .exemption
            .into_iter()
            .for_each(|exemption| mentions.entry(exemption).or_default().push(object.address.to_string()));
    }
    if !observed.unmatched_exceptions.is_empty() {
        mentions.insert("health_except names no object of this step", observed.unmatched_exceptions.clone());
    }
    let healthy = match observed.objects.as_slice() {
        [] => "it has no object to check".to_owned(),
        [only] => format!("{} is healthy", only.address),
        all => format!("{} objects are healthy", all.len()),
    };
    let mentions =
        mentions.iter().map(|(heading, objects)| format!("{heading}: {}", text::some_of(objects, ", ")));
    text::join([healthy].into_iter().chain(mentions), "; ")
}
