//! The metrics' names, and the page that Prometheus reads. A label from the cluster has only letters, digits and ` .-_`.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;

use crate::api::Error;
use crate::graph::State;
use crate::scheduling::report::SiteReport;
use crate::site::COMPANION_PREFIX;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Counts {
    pub writes: u64,
    pub undone: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct StepFigures {
    pub name: String,
    pub state: State,
    /// How many of its objects have drifted, and how many are not healthy.
    pub drifted: usize,
    pub unhealthy: usize,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Figures {
    pub is_ready: bool,
    pub steps: Vec<StepFigures>,
    /// The generation has failed its trial, or is the rollback of one that has.
    pub has_failed_generation: bool,
    pub counts: BTreeMap<String, Counts>,
    pub api_errors: BTreeMap<&'static str, u64>,
    pub time_to_ready: Option<Duration>,
    pub credentials_expire: Option<SystemTime>,
    pub site: Option<SiteReport>,
}

pub fn render(figures: Figures) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix(env!("CARGO_PKG_NAME"));
    let mut page = String::new();
    registry.register_collector(Box::new(figures));
    prometheus_text::encode(&mut page, &registry).map(|()| page)
}

type Sample<'a> = (Vec<(&'static str, &'a str)>, f64);

impl Collector for Figures {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut write = |name, help, kind: MetricType, samples: Vec<Sample<'_>>| {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            samples.iter().try_for_each(|(labels, value)| match kind {
                Counter => family.encode_family(labels)?.encode_counter::<NoLabelSet, _, u64>(value, None),
                _ => family.encode_family(labels)?.encode_gauge(value),
            })
        };
        let one = |value: Option<f64>| Vec::from_iter(value.map(|value| (Vec::new(), value)));
        let by_step = |value: fn(Counts, &StepFigures) -> f64| {
            let counts = |step| self.counts.get(step).copied().unwrap_or_default();
            Vec::from_iter(
                self.steps
                    .iter()
                    .map(|step| (vec![("step", step.name.as_str())], value(counts(&step.name), step))),
            )
        };
        let states = self.steps.iter().flat_map(|step| {
            State::ALL.map(|state| {
                (vec![("step", step.name.as_str()), ("state", state.word())], f64::from(state == step.state))
            })
        });
        let errors = Error::CLASSES.map(|class| {
            (vec![("class", class)], self.api_errors.get(class).map_or(0., |&count| count as f64))
        });
        let expiry = self.credentials_expire.and_then(|end| end.duration_since(SystemTime::UNIX_EPOCH).ok());
        let seconds = |span: Option<Duration>| one(span.map(|span| span.as_secs_f64()));
        let writes = by_step(|counts, _| counts.writes as f64);
        let undone = by_step(|counts, _| counts.undone as f64);
        let drifted = by_step(|_, step| step.drifted as f64);
        let mut unhealthy = by_step(|_, step| step.unhealthy as f64);
        unhealthy.retain(|(labels, _)| labels.iter().any(|(_, step)| step.starts_with(COMPANION_PREFIX)));
        let startup = seconds(self.time_to_ready);
        write(
            "ready",
            "1 while every step that is not optional is satisfied.",
            Gauge,
            one(Some(self.is_ready.into())),
        )?;
        write("step_state", "1 for the state that the step is in.", Gauge, states.collect())?;
        write("writes", "Changes that were made and read back.", Counter, writes)?;
        write("undone_changes", "Changes that someone undid, and that were made again.", Counter, undone)?;
        write("drifted_objects", "Applied objects that differ from their manifests.", Gauge, drifted)?;
        write("unhealthy_objects", "Objects that a health check finds not healthy.", Gauge, unhealthy)?;
        write("api_errors", "Requests that failed.", Counter, errors.into())?;
        write("time_to_ready_seconds", "From the start of the service to its first ready.", Gauge, startup)?;
        let site = self.site.as_ref();
        let info = site.map(|site| {
            (
                vec![
                    ("version", site.version.as_deref().unwrap_or_default()),
                    ("origin", site.origin.as_str()),
                ],
                1.,
            )
        });
        write(
            "site_generation",
            "The number of the generation that the agent runs.",
            Gauge,
            one(site.map(|site| site.generation as f64)),
        )?;
        write("site_info", "Its version and its origin.", Gauge, Vec::from_iter(info))?;
        write(
            "site_outdated",
            "1 while this machine's files differ from it.",
            Gauge,
            one(site.map(|site| site.is_outdated().into())),
        )?;
        let has_failed = one(site.map(|_| self.has_failed_generation.into()));
        write(
            "site_failed",
            "1 while it has failed its trial, or is the rollback of one that has.",
            Gauge,
            has_failed,
        )?;
        let expiry = seconds(expiry);
        write("credentials_expiry_timestamp_seconds", "When the client certificate ends.", Gauge, expiry)
    }
}
