//! `infra`: enough schedulable nodes carry the infra labels.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use humantime::format_duration;

use super::causes;
use super::rule::lookalike_note;
use crate::api::retry::MAX_RETRY_INTERVAL;
use crate::change::Change;
use crate::clock::Instant;
use crate::config::Settings;
use crate::graph::{Assessment, Context, Reader, Reason, ReasonKind, RootCause, Step, Trigger, WriteResult};
use crate::input::text;
use crate::scheduling::infra::{Candidate, Choice, Chooser, Policy};
use crate::scheduling::node::{Node, Obstacle, lookalikes};
use crate::scheduling::rules::Rules;

/// If this many nodes refuse the labels, the cause is not in the nodes.
const MAX_REFUSALS: usize = 16;
/// While `min` is met, a node that has refused is left alone for this long.
const REFUSAL_TTL: Duration = Duration::from_secs(600);
const MAX_NODES_DIAGNOSED: usize = 8;

#[derive(Clone)]
pub struct Infra {
    policy: Policy,
    is_enabled: bool,
    rules: Arc<Rules>,
    /// Since when fewer than `min` nodes have served.
    short_since: Option<Instant>,
    /// When each node refused the labels, and in which words.
    refusals: BTreeMap<String, (Instant, String)>,
}

pub struct Observed {
    nodes: Vec<Rc<Node>>,
    /// It is made while observing, as it says what else must be read.
    choice: Choice,
    /// While too few serve: each node that does not, and why.
    obstacles: Vec<(String, String)>,
    /// For the first of those: what keeps it from serving, if that is its own state rather than our settings.
    root_causes: Vec<Option<RootCause>>,
}

impl Step for Infra {
    /// It is `None` if the step is disabled.
    type Observed = Option<Observed>;

    async fn observe(&mut self, reader: &Reader) -> Result<Self::Observed, Reason> {
        if !self.is_enabled {
            return Ok(None);
        }
        self.short_since.take_if(|_| reader.context.trigger == Trigger::Start);
        // No refusal expires in the middle of a search, or slow refusals could keep that from ending.
        if reader.context.trigger != Trigger::Written {
            let ttl = self.refusal_ttl();
            self.refusals.retain(|node, (at, _)| reader.context.now < *at + ttl && reader.has_node(node));
        }
        let agent = reader.own_name()?;
        let mut observed = self.choose(reader.nodes().await?, &agent, reader.context.now);
        if observed.choice.removes {
            reader.reread_nodes(Some(&self.policy.labels)).await?;
            observed = self.choose(reader.nodes().await?, &agent, reader.context.now);
        }
        for (name, _) in observed.obstacles.iter().take(MAX_NODES_DIAGNOSED) {
            let node = reader.node(name).await?.unwrap_or_default();
            let has_root_cause = observed.root_causes.iter().any(Option::is_some);
            observed.root_causes.push(match node.obstacle(&self.policy.tolerate) {
                // Only the first is shown, and each costs watches.
                Some(Obstacle::NotReady) if has_root_cause => Some(RootCause::default()),
                Some(Obstacle::NotReady) => causes::of_node(reader, &node).await,
                Some(Obstacle::Taint(taint)) => causes::of_taint(taint),
                _ => None,
            });
        }
        Ok(Some(observed))
    }

    fn assess(&mut self, observed: Self::Observed, context: &Context) -> Assessment {
        let Some(mut observed) = observed else { return Assessment::holds("disabled") };
        let is_short = observed.choice.serving.len() < self.policy.min;
        self.short_since = is_short.then(|| self.short_since.unwrap_or(context.now));
        let changes = std::mem::take(&mut observed.choice.changes);
        let changes =
            Vec::from_iter(changes.into_iter().filter_map(|after| self.change(&observed.nodes, after)));
        let assessment = if !changes.is_empty() {
            Assessment::changing(changes)
        } else if is_short {
            self.shortage(observed).into()
        } else {
            Assessment::holds(self.describe(&observed))
        };
        let replacement =
            self.short_since.map(|since| since + self.policy.replace_after).filter(|&at| at > context.began);
        let second_chance = self.refusals.values().map(|(at, _)| *at + self.refusal_ttl()).min();
        assessment.with_recheck(replacement).with_recheck(second_chance)
    }

    fn on_written(&mut self, result: WriteResult, now: Instant) {
        if let Some(refusal) = result.skipped_because() {
            self.refusals.insert(result.change.object.name, (now, refusal));
        }
    }
}

impl Infra {
    pub fn new(settings: &Settings, rules: &Arc<Rules>) -> Self {
        Self {
            policy: settings.infra.policy(),
            is_enabled: settings.infra.enabled,
            rules: rules.clone(),
            short_since: None,
            refusals: BTreeMap::new(),
        }
    }

    fn refusal_ttl(&self) -> Duration {
        if self.short_since.is_some() { MAX_RETRY_INTERVAL } else { REFUSAL_TTL }
    }

    fn choose(&self, nodes: Vec<Rc<Node>>, agent: &str, now: Instant) -> Observed {
        let ruled = Vec::from_iter(nodes.iter().map(|node| self.rules.after_all(node, agent).map(Rc::new)));
        let candidates = nodes
            .iter()
            .zip(&ruled)
            .map(|(now, ruled)| Candidate { now, ruled: ruled.as_ref().unwrap_or(now) });
        let candidates = Vec::from_iter(candidates);
        let short_for = Some(now - self.short_since.unwrap_or(now));
        let is_stuck = |choice: &Choice| choice.changes.is_empty() && choice.serving.len() < self.policy.min;
        let mut chooser =
            Chooser::new(&self.policy, agent).passing_over(self.refusals.keys().cloned().collect());
        let mut choice = chooser.choose(&candidates, short_for);
        if is_stuck(&choice) && !self.refusals.is_empty() {
            // Only the nodes that refused are left. They are tried again, and their refusal is the step's.
            chooser = Chooser::new(&self.policy, agent);
            choice = chooser.choose(&candidates, short_for);
        }
        let obstacles = if is_stuck(&choice) { chooser.obstacles(&candidates) } else { Vec::new() };
        Observed { nodes, choice, obstacles, root_causes: Vec::new() }
    }

    /// If we picked the node and it refuses the labels, another one can take its place.
    fn change(&self, nodes: &[Rc<Node>], after: Node) -> Option<Change> {
        let Policy { names, labels, .. } = &self.policy;
        let before = nodes.iter().find(|node| node.name == after.name)?;
        let is_our_pick = names.is_empty() && labels.are_on(&after.labels) && !labels.are_on(&before.labels);
        let is_optional =
            is_our_pick && !self.refusals.contains_key(&before.name) && self.refusals.len() < MAX_REFUSALS;
        Some(Change { is_optional, ..Change::node(before, after)? })
    }

    fn describe(&self, Observed { nodes, choice, .. }: &Observed) -> String {
        let holders =
            text::non_empty(text::some_of(&choice.serving, ", ")).unwrap_or("no schedulable node".into());
        let mut holds = format!("{} is on {holders}{}", self.policy.labels, stranded_note(&choice.stranded));
        holds += &lookalike_note(lookalikes(&self.policy.names, nodes.iter().map(|node| node.name.as_str())));
        if !self.refusals.is_empty() {
            holds += &format!(
                "; passed over: {}",
                text::some_of(self.refusals.values().map(|(_, words)| words), "; ")
            );
        }
        holds
    }

    fn shortage(&self, Observed { nodes, choice, mut obstacles, root_causes }: Observed) -> Reason {
        const REMEDY: &str =
            "make a node schedulable, list its taints in infra.tolerate, or set infra.min = 0";
        let settings_can_help = root_causes.iter().any(Option::is_none);
        let first_diagnosed = obstacles.iter_mut().zip(root_causes).find_map(|((name, why), root)| {
            let root = root?;
            if let Some(words) = root.cause.strip_prefix(&format!("{name} ")) {
                *why = words.into();
            }
            Some(root)
        });
        let mut root = first_diagnosed.unwrap_or_default();
        if !root.remedy.is_empty() && settings_can_help {
            root.remedy += &format!("; or else {REMEDY}");
        }
        let serving = choice.serving.len();
        let has_spare = self.policy.names.is_empty() && nodes.len() > obstacles.len() + serving;
        let replacement = has_spare.then(|| {
            format!("a replacement is labelled after {}", format_duration(self.policy.replace_after))
        });
        let causes =
            replacement.into_iter().chain(obstacles.iter().map(|(node, why)| format!("{node} {why}")));
        let causes =
            text::non_empty(text::some_of(causes, ", ")).unwrap_or("there are no other nodes".into());
        let stranded = stranded_note(&choice.stranded);
        let cause = format!("{serving} of {} schedulable infra nodes: {causes}{stranded}", self.policy.min);
        let reason = ReasonKind::Waiting.reason("infra-short", cause, REMEDY).showing_remedy();
        reason.because_of(root).about(obstacles.iter().map(|(node, _)| format!("node/{node}")))
    }
}

fn stranded_note(nodes: &[String]) -> String {
    if nodes.is_empty() {
        return String::new();
    }
    format!(
        "; not counted, because someone else labelled them and they are not schedulable: {}",
        text::some_of(nodes, ", ")
    )
}
