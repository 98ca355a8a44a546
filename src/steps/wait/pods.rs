//! Why a wait is stuck, when that is because pods have no node.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde::Deserialize;

use crate::api::Error;
use crate::api::resource::Query;
use crate::api::wire::object::Object;
use crate::api::wire::outline::Outline;
use crate::api::wire::pod;
use crate::graph::StepContext;
use crate::input::text;
use crate::scheduling::label::LabelMap;
use crate::scheduling::pending::{self, Diagnosis, Pod};
use crate::scheduling::selector::{Requirement, Selector};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSelector {
    match_labels: LabelMap,
    match_expressions: Vec<Requirement>,
}

pub fn selector(workload: &Object) -> Option<Selector> {
    let PodSelector { match_labels, match_expressions } =
        PodSelector::deserialize(workload.0.pointer("/spec/selector")?).ok()?;
    Some(Selector([Selector::of(&match_labels).0, match_expressions].concat()))
        .filter(|selector| !selector.0.is_empty())
}

/// What `explain` would say of the pods that are, or belong to, `objects`.
pub async fn diagnosis(
    context: &StepContext,
    query: &Query,
    objects: &[Rc<Outline>],
) -> Result<String, Error> {
    let (unscheduled, mut selectors, mut named) =
        (pod::unscheduled(&query.namespace), Vec::new(), BTreeSet::new());
    for object in objects.iter().map(|object| object.open()) {
        selectors.extend(selector(&object));
        named.extend(
            (query.resource == unscheduled.resource).then(|| object.text("/metadata/name").to_owned()),
        );
    }
    if selectors.is_empty() && named.is_empty() {
        return Ok(String::new());
    }
    let pods = context.watch::<Pod>(&unscheduled).await?;
    let concerned = |pod: &&Pod| {
        named.contains(&pod.name) || selectors.iter().any(|selector| selector.matches(&pod.labels))
    };
    let nodes = context.nodes().await?;
    Ok(text::some_of(
        pending::diagnose(pods.iter().map(|pod| &**pod).filter(concerned), &nodes)
            .iter()
            .map(Diagnosis::cause),
        "; ",
    ))
}
