//! Why objects are not healthy, or a wait is stuck: the chain from them to their pods, containers, Events and nodes.

use std::rc::Rc;

use serde::Deserialize;

use crate::api::resource::{ApiResource, ListParams};
use crate::api::wire::object::Object;
use crate::api::wire::outline::Outline;
use crate::api::wire::pod_health::PodHealth;
use crate::api::wire::{event, pod};
use crate::clock;
use crate::diagnosis::{self, Warnings};
use crate::graph::{Reader, RootCause};
use crate::input::text;
use crate::scheduling::label::LabelMap;
use crate::scheduling::pending::{self, Pod};
use crate::scheduling::selector::{Requirement, Selector};
use crate::steps::causes;

/// Each costs a watch, and the status has one line.
const WORKLOADS_EXAMINED: usize = 4;
const MAX_CAUSES: usize = 3;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSelector {
    match_labels: LabelMap,
    match_expressions: Vec<Requirement>,
}

fn selector(workload: &Object) -> Option<Selector> {
    let PodSelector { match_labels, match_expressions } =
        PodSelector::deserialize(workload.0.pointer("/spec/selector")?).ok()?;
    Some(Selector([Selector::of(&match_labels).0, match_expressions].concat()))
        .filter(|selector| !selector.0.is_empty())
}

/// The list of a workload's own pods.
pub fn pods_of(workload: &Object) -> Option<ListParams> {
    let labels = selector(workload)?.to_string();
    Some(ListParams { labels, ..ApiResource::pods().select(workload.text("/metadata/namespace"), "") })
}

/// Those among `pods` that have no node.
pub fn unscheduled_among(pods: &ListParams) -> ListParams {
    let unscheduled = pod::unscheduled(&pods.namespace);
    let fields = [&pods.fields, &unscheduled.fields].into_iter().filter(|fields| !fields.is_empty());
    ListParams { fields: text::join(fields, ","), ..pods.clone() }
}

/// What `explain` would say of the objects that are `named`, as in `job/default/migrate`.
pub async fn root(reader: &Reader, query: &ListParams, found: &[Rc<Outline>], named: &[String]) -> RootCause {
    let roots = if query.resource == ApiResource::nodes() {
        let name = named.first().and_then(|name| name.strip_prefix("node/")).unwrap_or_default();
        let Ok(Some(node)) = reader.node(name).await else { return RootCause::default() };
        Vec::from_iter(causes::of_node(reader, &node).await)
    } else if query.resource == ApiResource::pods() {
        let is_named = |pod: &Pod| named.contains(&format!("pod/{}/{}", pod.namespace, pod.name));
        of_pods(reader, query, None, is_named).await
    } else if query.resource == ApiResource::claims() {
        let events = reader.watch(&event::of_claims(&query.namespace)).await.unwrap_or_default();
        let events = Warnings::new(events.iter().map(Rc::as_ref));
        let names = named.iter().filter_map(|claim| claim.rsplit('/').next());
        let causes = names.filter_map(|name| diagnosis::of_claim(&query.namespace, name, false, &events));
        causes.map(RootCause::from).collect()
    } else {
        let mut roots = Vec::new();
        let lagging = found.iter().map(|object| object.open());
        let lagging = lagging.filter(|object| named.contains(&object.address(&query.resource).to_string()));
        let lagging = lagging.filter_map(|object| Some((pods_of(&object)?, object)));
        for (pods, workload) in lagging.take(WORKLOADS_EXAMINED) {
            roots.extend(of_pods(reader, &pods, Some((&query.resource, &workload)), |_| true).await);
        }
        roots
    };
    let remedy = roots.iter().map(|root| &root.remedy).find(|remedy| !remedy.is_empty()).cloned();
    let causes = roots.iter().map(|root| &root.cause).filter(|cause| !cause.is_empty());
    RootCause {
        cause: text::join(causes.take(MAX_CAUSES), "; "),
        remedy: remedy.unwrap_or_default(),
        recheck_at: roots.iter().filter_map(|root| root.recheck_at).min(),
    }
}

async fn of_pods(
    reader: &Reader,
    query: &ListParams,
    workload: Option<(&ApiResource, &Object)>,
    is_concerned: impl Fn(&Pod) -> bool,
) -> Vec<RootCause> {
    let pods = reader.watch::<PodHealth>(query).await.unwrap_or_default();
    let events = causes::warnings(reader, &query.namespace).await;
    let now = clock::wall();
    let warnings = Warnings::new(events.iter().map(Rc::as_ref));
    let mut unscheduled = Vec::new();
    if pods.iter().any(|pod| pod.node.is_empty()) {
        unscheduled = reader.watch::<Pod>(&unscheduled_among(query)).await.unwrap_or_default();
    }
    let unscheduled = Vec::from_iter(unscheduled.iter().map(Rc::as_ref).filter(|pod| is_concerned(pod)));

    // The reason itself tells of a failed Job or a passed deadline.
    let refusal =
        workload.and_then(|(resource, workload)| diagnosis::refusal(resource, workload, &warnings, now));
    let mut roots = Vec::from_iter(refusal.map(RootCause::from));
    roots.extend(
        diagnosis::of_pods(pods.iter().map(Rc::as_ref), &warnings, now).into_iter().map(RootCause::from),
    );
    // Time alone makes a pod a stuck one.
    let stuck_at = pods
        .iter()
        .filter_map(|pod| pod.deletion_due.or(pod.unready_since)?.checked_add(diagnosis::STUCK_AFTER));
    let until_stuck = stuck_at.filter_map(|at| at.duration_since(now).ok()).min();
    let recheck_at = until_stuck.map(|span| clock::now() + span.min(diagnosis::STUCK_AFTER));
    roots.extend(recheck_at.map(|_| RootCause { recheck_at, ..RootCause::default() }));
    if unscheduled.iter().any(|pod| !pod.claims.is_empty()) {
        let events = reader.watch(&event::of_claims(&query.namespace)).await.unwrap_or_default();
        let events = Warnings::new(events.iter().map(Rc::as_ref));
        roots.extend(
            diagnosis::of_claims(unscheduled.iter().copied(), &events, now).into_iter().map(RootCause::from),
        );
    }
    let nodes = if unscheduled.is_empty() { Vec::new() } else { reader.nodes().await.unwrap_or_default() };
    for found in pending::diagnose(unscheduled, &nodes).into_iter().take(MAX_CAUSES) {
        let taint = found.passing_taints().into_iter().find_map(causes::of_taint);
        let ailment = match found.nearest.filter(|_| taint.is_some()) {
            Some(node) => causes::of_node(reader, node).await,
            None => None,
        };
        let remedy = taint.filter(|_| ailment.is_none()).map(|root| root.remedy).unwrap_or_default();
        roots.push(RootCause::new(found.cause(), remedy));
        roots.extend(ailment);
    }
    roots
}
