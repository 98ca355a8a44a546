//! Why pods have no node, grouped by workload and reason.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::SystemTime;

use serde::Serialize;

use super::fit::{Demands, Misfit};
use super::label::LabelMap;
use super::node::Node;
use super::taint::Taint;
use crate::input::text;

/// How many reasons, and how many nodes for each, a diagnosis keeps.
const KEPT: usize = 20;

/// A pod that has no node yet.
#[derive(Debug, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub labels: LabelMap,
    /// The kind in lower case, and the name.
    pub workload: Option<(String, String)>,
    pub demands: Demands,
    /// The names of its PersistentVolumeClaims.
    pub claims: Vec<String>,
    /// The scheduler's own message.
    pub refusal: Option<String>,
    pub created: Option<SystemTime>,
    pub deleting: bool,
}

/// Nodes that reject a pod for the same reasons.
#[derive(Debug, Clone, Serialize)]
pub struct Rejection {
    pub reason: String,
    pub count: usize,
    pub nodes: Vec<String>,
}

#[derive(Clone)]
pub struct Diagnosis<'a> {
    /// Never empty.
    pub pods: Vec<&'a Pod>,
    /// Empty if our rules admit the pods somewhere, so that the cause lies elsewhere.
    pub rejections: Vec<Rejection>,
    /// The node that takes the least change to admit the first pod.
    pub nearest: Option<&'a Node>,
}

impl Diagnosis<'_> {
    /// The taints that follow the nearest node's state, if nothing else keeps the pods off it.
    pub fn passing_taints(&self) -> Vec<&Taint> {
        let Some((node, pod)) = self.nearest.zip(self.pods.first()) else { return Vec::new() };
        let passing = |misfit| Misfit::taint(misfit).filter(|taint| taint.follows_node_state());
        pod.demands.misfits(node).map(passing).collect::<Option<_>>().unwrap_or_default()
    }

    /// One line.
    pub fn cause(&self) -> String {
        let describe = |Rejection { reason, count, nodes }: &Rejection| {
            let names = nodes.iter().map(String::as_str).chain(std::iter::repeat("")).take(*count);
            format!("{reason} on {}", text::some_of(names, ", "))
        };
        let refusal = self.pods.first().and_then(|pod| pod.refusal.as_ref());
        let why = match (self.rejections.as_slice(), refusal) {
            ([], Some(message)) => format!("the scheduler says: {message}"),
            ([], None) => "no scheduler has given a reason yet".into(),
            (rejections, _) => text::some_of(rejections.iter().map(describe), "; "),
        };
        format!("{} Pending: {why}", text::count(self.pods.len(), "pod"))
    }
}

/// `nodes` must be in name order. Pods with equal demands are examined once.
pub fn diagnose<'a>(pods: impl IntoIterator<Item = &'a Pod>, nodes: &'a [Rc<Node>]) -> Vec<Diagnosis<'a>> {
    let mut examined = BTreeMap::new();
    let mut groups = BTreeMap::new();
    for pod in pods.into_iter().filter(|pod| !pod.deleting) {
        let is_new = !examined.contains_key(&pod.demands);
        let (rejections, nearest) =
            &*examined.entry(&pod.demands).or_insert_with(|| examine(&pod.demands, nodes));
        let reasons: Vec<_> = rejections.iter().map(|rejection| rejection.reason.clone()).collect();
        let key =
            (&pod.namespace, &pod.workload, pod.refusal.as_ref().filter(|_| reasons.is_empty()), reasons);
        let new_group = || Diagnosis { pods: Vec::new(), rejections: rejections.clone(), nearest: *nearest };
        let group = groups.entry(key).or_insert_with(new_group);
        if is_new && !group.pods.is_empty() && pod.demands.pinned_to().is_some() {
            for (known, new) in group.rejections.iter_mut().zip(rejections) {
                known.count += new.count;
                known.nodes.extend(new.nodes.iter().take(KEPT.saturating_sub(known.nodes.len())).cloned());
            }
        }
        group.pods.push(pod);
    }
    groups.into_values().collect()
}

fn examine<'a>(demands: &'a Demands, nodes: &'a [Rc<Node>]) -> (Vec<Rejection>, Option<&'a Node>) {
    let pinned =
        demands.pinned_to().and_then(|name| nodes.binary_search_by_key(&name, |node| &node.name).ok());
    let mut groups = BTreeMap::<Vec<Misfit>, Vec<&Node>>::new();
    let mut misfits = Vec::new();
    // The nearest of all, and of the workers that the pod already selects.
    let mut nearest = None;
    let mut worker = None;
    for node in pinned.and_then(|at| nodes.get(at..=at)).unwrap_or(nodes) {
        misfits.clear();
        misfits.extend(demands.misfits(node));
        if misfits.is_empty() {
            return (Vec::new(), None);
        }
        let cost = (misfits.iter().map(|misfit| misfit.cost(node)).sum::<usize>(), !node.ready);
        let untaints = misfits.iter().filter_map(|misfit| misfit.taint()).any(Taint::marks_control_plane);
        if nearest.is_none_or(|(least, _, _)| cost < least) {
            nearest = Some((cost, &**node, untaints));
        }
        let selected = misfits.iter().all(|misfit| matches!(misfit, Misfit::Cordon | Misfit::Taint(_)));
        if selected && !untaints && worker.is_none_or(|(least, _)| cost < least) {
            worker = Some((cost, &**node));
        }
        match groups.get_mut(&misfits) {
            Some(group) => group.push(node),
            None => drop(groups.insert(misfits.clone(), vec![node])),
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(misfits, _)| misfits.len());
    let summarize = |(misfits, nodes): (Vec<Misfit>, Vec<&Node>)| Rejection {
        reason: text::join(misfits, " and "),
        count: nodes.len(),
        nodes: nodes.iter().take(KEPT).map(|node| node.name.clone()).collect(),
    };
    // An ailing worker is no reason to open the control plane to all pods.
    let nearest =
        nearest.map(|(_, node, untaints)| worker.filter(|_| untaints).map_or(node, |(_, worker)| worker));
    (groups.into_iter().take(KEPT).map(summarize).collect(), nearest)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(workload: &str, demands: Demands) -> Pod {
        let workload = Some(("daemonset".into(), workload.into()));
        let refusal = Some("no cpu".into());
        Pod {
            namespace: String::new(),
            name: String::new(),
            labels: LabelMap::default(),
            workload,
            demands,
            claims: Vec::new(),
            refusal,
            created: None,
            deleting: false,
        }
    }

    fn causes(pods: &[Pod], nodes: &[&str]) -> Vec<(String, String)> {
        let nodes: Vec<_> = nodes.iter().map(|words| Rc::new(Node::sketch(words))).collect();
        let describe = |found: &Diagnosis| {
            (found.cause(), found.nearest.map(|node| node.name.clone()).unwrap_or_default())
        };
        diagnose(pods, &nodes).iter().map(describe).collect()
    }

    #[test]
    fn the_selected_node_is_nearest_unless_it_is_cordoned() {
        let pods = [pod("a", Demands { selector: vec!["k=v".parse().unwrap()], ..Demands::default() })];
        let cause = "1 pod Pending: untolerated taint t:NoSchedule on c; no match for k=v on a, b";
        assert_eq!(causes(&pods, &["a", "b", "c k=v t:NoSchedule"]), [(cause.into(), "c".into())]);
        assert_eq!(causes(&pods, &["a k=v cordoned", "b k=other", "c"])[0].1, "c");
        assert_eq!(
            causes(&pods, &["a", "b k=v"]),
            [("1 pod Pending: the scheduler says: no cpu".into(), String::new())]
        );
    }

    #[test]
    fn the_control_plane_is_opened_only_to_a_pod_that_selects_no_worker() {
        let role = "node-role.kubernetes.io/master";
        let nodes = [
            &format!("a {role}= {role}:NoSchedule cordoned"),
            &format!("b k=v {role}:NoSchedule"),
            "c cordoned",
        ];
        let nearest = |selector: &str, nodes: &[&str]| {
            let selector = selector.parse::<crate::scheduling::selector::Selector>().unwrap().0;
            causes(&[pod("p", Demands { selector, ..Demands::default() })], nodes).remove(0).1
        };
        assert_eq!(
            [nearest("", &nodes), nearest("k=v", &nodes), nearest(role, &[nodes[0], "w"])],
            ["c", "b", "a"]
        );
    }

    #[test]
    fn pinned_pods_are_judged_on_their_own_nodes_and_told_together() {
        let pinned = |name| {
            let terms =
                json!([{ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": [name] }] }]);
            pod("a", Demands { affinity: serde_json::from_value(terms).unwrap(), ..Demands::default() })
        };
        let found = causes(&[pinned("a"), pinned("c")], &["a t:NoSchedule", "b", "c t:NoSchedule"]);
        assert_eq!(found, [("2 pods Pending: untolerated taint t:NoSchedule on a, c".into(), "a".into())]);
    }
}
