//! Our verdict on seeded pairs of pod and node, beside the real kube-scheduler's.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::explain::findings;
use crate::lab::*;

const KEYS: [&str; 3] = ["a", "b", "node.kubernetes.io/unschedulable"];
const VALUES: [&str; 4] = ["", "x", "3", "7"];
const EFFECTS: [&str; 3] = ["NoSchedule", "NoExecute", "PreferNoSchedule"];
const NODE_COUNT: usize = 60;

fn one<'a>(rng: &mut Rng, of: &[&'a str]) -> &'a str {
    of[rng.usize(..of.len())]
}

fn some(rng: &mut Rng, most: usize, mut make: impl FnMut(&mut Rng) -> Value) -> Vec<Value> {
    (0..rng.usize(..=most)).map(|_| make(rng)).collect()
}

fn random_node(rng: &mut Rng, name: &str) -> String {
    let mut words = format!("{name} pair={name} {}", if rng.u8(..5) == 0 { "cordoned" } else { "" });
    for key in &KEYS[..2] {
        words.extend((rng.u8(..4) > 0).then(|| format!(" {key}={}", one(rng, &VALUES))));
        words.extend(
            (rng.u8(..3) == 0).then(|| format!(" {key}={}:{}", one(rng, &VALUES[..2]), one(rng, &EFFECTS))),
        );
    }
    words
}

fn toleration(rng: &mut Rng) -> Value {
    let effect = if rng.bool() { "" } else { one(rng, &EFFECTS) };
    let seconds = (effect == "NoExecute" && rng.bool()).then(|| rng.i64(-1..100));
    let (key, operator, value) = match rng.u8(..5) {
        0 => ("", "Exists", ""),
        1 | 2 => (one(rng, &KEYS), "Exists", ""),
        _ => (one(rng, &KEYS), one(rng, &["", "Equal"]), one(rng, &VALUES[..2])),
    };
    json!({ "key": key, "operator": operator, "value": value, "effect": effect, "tolerationSeconds": seconds })
}

fn requirement(rng: &mut Rng) -> Value {
    let operator = one(rng, &["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]);
    let values = match operator {
        "In" | "NotIn" => vec![one(rng, &VALUES), one(rng, &VALUES)],
        "Gt" | "Lt" => vec![one(rng, &["3", "5", "x"])],
        _ => Vec::new(),
    };
    json!({ "key": one(rng, &KEYS[..2]), "operator": operator, "values": values })
}

/// The label `pair` confines it to one node.
fn random_pod(rng: &mut Rng, node: &str) -> Value {
    let mut spec = json!({ "nodeSelector": { "pair": node }, "tolerations": some(rng, 3, toleration) });
    if rng.u8(..5) == 0 {
        spec["nodeSelector"]["a"] = one(rng, &VALUES).into();
    }
    let name = |rng: &mut Rng| json!({ "key": "metadata.name", "operator": one(rng, &["In", "NotIn"]), "values": [one(rng, &[node, "other"])] });
    let terms = some(
        rng,
        2,
        |rng| json!({ "matchExpressions": some(rng, 2, requirement), "matchFields": some(rng, 1, name) }),
    );
    if !terms.is_empty() {
        spec["affinity"] = json!({ "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": terms } } });
    }
    spec
}

#[test]
fn our_verdict_agrees_with_the_scheduler_on_every_pair() {
    let (lab, mut rng) = (Lab::borrow(), Rng::with_seed(6));
    (0..NODE_COUNT).for_each(|n| lab.add_node(&random_node(&mut rng, &format!("n{n}"))));
    let pairs = 1000;
    (0..pairs)
        .for_each(|n| lab.add_pod(&format!("p{n}"), random_pod(&mut rng, &format!("n{}", n % NODE_COUNT))));
    let found = findings(&lab, "");
    let rejected = found.iter().filter(|finding| finding["code"] == "pod-rejected");
    let rejected: Vec<_> = rejected.flat_map(|finding| finding["objects"].as_array().unwrap()).collect();
    assert!(lab.requests().iter().any(|request| request.contains("/pods?") && request.contains("continue=")));

    lab.start_scheduler();
    let pods = wait_for("the scheduler's verdicts", || {
        Some(lab.list(PODS))
            .filter(|pods| pods.iter().all(|pod| condition_of(pod, "PodScheduled").is_object()))
    });
    for pod in &pods {
        let ours =
            rejected.contains(&&json!(format!("pod/default/{}", pod["metadata"]["name"].as_str().unwrap())));
        let node = lab.node(pod["spec"]["nodeSelector"]["pair"].as_str().unwrap());
        assert_eq!(
            ours,
            pod["spec"]["nodeName"].is_null(),
            "{} on {} {}",
            pod["spec"],
            node["metadata"]["labels"],
            node["spec"]
        );
    }
    println!("{} of {pairs} pairs were rejected", rejected.len());
    assert!(pods.len() == pairs && (200..800).contains(&rejected.len()), "{}", rejected.len());
}
