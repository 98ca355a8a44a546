//! The simulation's model gets the same seeded requests as a real API server, and must answer alike.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::lab::{self, Lab, V1_18, V1_34};
use crate::model::*;

const REQUESTS: usize = 2100;

type Handler<'a> = Box<dyn FnMut(&Request) -> (u16, Value) + 'a>;

/// One server, with what it has shown so far. Uids and versions differ between the two, so each is
/// replaced by the order in which it first appeared.
struct Server<'a> {
    send: Handler<'a>,
    names: BTreeMap<String, usize>,
    /// The uid and version of each state that an object has had, by its path.
    guards: BTreeMap<String, Vec<[Value; 2]>>,
}

impl Server<'_> {
    fn name(&mut self, value: &Value) -> Value {
        let next = self.names.len();
        value.as_str().map(|text| *self.names.entry(text.into()).or_insert(next)).into()
    }

    /// The fields that nodestrap reads.
    fn gist(&mut self, object: &Value) -> Value {
        if let Some(items) = object["items"].as_array() {
            return json!([object["kind"], items.iter().map(|item| self.gist(item)).collect::<Value>()]);
        }
        let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
        let conditions = status["conditions"].as_array().into_iter().flatten();
        let conditions: BTreeSet<_> = conditions
            .map(|found| format!("{} {} {}", found["type"], found["status"], found["message"]))
            .collect();
        // The server notes the template's generation there.
        let annotations = metadata["annotations"].as_object().into_iter().flatten();
        let annotations: BTreeMap<_, _> =
            annotations.filter(|(key, _)| !key.starts_with("deprecated.")).collect();
        json!({
            "kind": object["kind"], "name": metadata["name"], "namespace": metadata["namespace"],
            "uid": self.name(&metadata["uid"]), "version": self.name(&metadata["resourceVersion"]),
            "generation": metadata["generation"], "labels": metadata["labels"], "annotations": annotations,
            "taints": spec["taints"], "cordoned": spec["unschedulable"], "conditions": conditions,
            "tolerations": spec["template"]["spec"]["tolerations"], "desired": status["desiredNumberScheduled"],
            "finalizers": metadata["finalizers"], "terminating": metadata["deletionTimestamp"].is_string(),
            "data": object["data"], "owners": metadata["name"].as_str().filter(|_| object["kind"] == "ConfigMap").map(|_| owners(object)),
        })
    }

    /// `guard` says how many states back the patch's uid and version are.
    fn answer(&mut self, mut request: Request, guard: Option<[usize; 2]>) -> (u16, Value) {
        let path = request.path().trim_end_matches("/status").to_owned();
        if let Some((ages, states)) = guard.zip(self.guards.get(&path)) {
            for (at, field) in ["uid", "resourceVersion"].into_iter().enumerate() {
                let place = if request.method == "DELETE" { "preconditions" } else { "metadata" };
                request.body[place][field] = states[(states.len() - 1).saturating_sub(ages[at])][at].clone();
            }
        }
        let (code, body) = (self.send)(&request);
        if code >= 300 || request.method == "DELETE" {
            return (code, Value::Null);
        }
        if request.method != "GET" && !request.is_write() {
            return (code, json!([body["data"], owners(&body)]));
        }
        if let Some(name) = body["metadata"]["name"].as_str() {
            let path = if request.method == "POST" { format!("{path}/{name}") } else { path };
            let state = ["uid", "resourceVersion"].map(|field| body["metadata"][field].clone());
            let states = self.guards.entry(path).or_default();
            states.extend((states.last() != Some(&state)).then_some(state));
        }
        (code, self.gist(&body))
    }
}

fn random_request(rng: &mut fastrand::Rng) -> Request {
    let mut pick = |words: &'static str| rng.choice(Vec::from_iter(words.split(' '))).unwrap();
    let (name, key, value) = (pick("a b c"), pick("x y"), pick("1 2 "));
    let maybe = (pick("set unset") == "set").then_some(value);
    let taints =
        pick("x:NoSchedule x=1:NoSchedule,y:NoExecute x=1:NoSchedule,x=2:NoSchedule ").split_terminator(',');
    let taints: Vec<_> = taints.map(lab::taint).collect();
    let condition =
        json!({ "type": pick("Ready Bootstrapped"), "status": pick("True False"), "message": key });
    let (options, secret_type) =
        (pick("  &force=true &dryRun=All &force=true&dryRun=All"), pick("Opaque a/b"));
    let collection = [NODES, NODES, DAEMONSETS, CONFIGMAPS, SECRETS][rng.usize(..5)];
    let [any, node, daemonset, map] =
        [collection, NODES, DAEMONSETS, CONFIGMAPS].map(|path| format!("{path}/{name}"));
    let read = |uri: &str| Request::new("GET", uri, "", Value::Null);
    let create = |uri: &str, object: Value| Request::new("POST", uri, "application/json", object);
    let patch = |uri: &str, patch: Value| Request::new("PATCH", uri, MERGE, patch);
    match rng.u8(..27) {
        0 => read(&any),
        1 => read(&format!("{collection}?limit={}", [1, 200][rng.usize(..2)])),
        2 => read(&format!("{NODES}?labelSelector={key}%3D{value}")),
        3 => read(&format!("{collection}?fieldSelector=metadata.name%3D{name}")),
        4 => Request::new("DELETE", &any, "application/json", json!({})),
        5 | 6 => {
            create(NODES, lab::node(&format!("{name} {}", ["marked", "x=1", "cordoned"][rng.usize(..3)])))
        }
        7 => {
            let mut manifest = lab::workload("DaemonSet", name, json!({}));
            manifest["metadata"]["finalizers"] = json!(Vec::from_iter(maybe.map(|_| "x.test/a")));
            create(DAEMONSETS, manifest)
        }
        8 => patch(&node, json!({ "metadata": { "labels": { key: maybe } } })),
        9 => patch(
            &node,
            json!({ "metadata": { "annotations": { key: maybe } }, "spec": { "unschedulable": rng.bool() } }),
        ),
        10 | 11 => patch(&node, json!({ "spec": { "taints": taints } })),
        12 | 13 => Request::new(
            "PATCH",
            &format!("{node}/status"),
            STRATEGIC,
            json!({ "status": { "conditions": [condition] } }),
        ),
        14 => {
            let tolerations = maybe.map(|_| json!([{ "key": key, "operator": "Exists" }]));
            patch(
                &daemonset,
                json!({ "metadata": { "annotations": { "a": value } }, "spec": { "template": { "spec": { "tolerations": tolerations } } } }),
            )
        }
        15 => patch(
            &format!("{daemonset}/status"),
            json!({ "status": { "desiredNumberScheduled": rng.u8(..3) } }),
        ),
        16 => create(SECRETS, json!({ "metadata": { "name": name }, "type": secret_type })),
        17 => read(&format!("{SECRETS}?fieldSelector=type%3Da/b")),
        // With a value of its own: 1.18 removes a dropped field even if an updater shares it.
        18 | 19 => patch(&format!("{map}?fieldManager=rival"), json!({ "data": { key: "theirs" } })),
        20 => patch(&daemonset, json!({ "metadata": { "finalizers": null } })),
        21 => Request::new("DELETE", &daemonset, "application/json", json!({})),
        // No null: in a map that does not exist, 1.18 stores it as "". We send none there.
        22 => {
            let uri = format!("{map}?fieldManager=agent{}", options.replace("&force=true", ""));
            Request::new("PATCH", &uri, STRATEGIC, json!({ "metadata": { "annotations": { key: key } } }))
        }
        _ => {
            let mut manifest = lab::configmap(name);
            manifest["data"] = json!({ key: value });
            if rng.u8(..4) == 0 {
                manifest["metadata"]["resourceVersion"] = "1".into();
            }
            Request::new("PATCH", &format!("{map}?fieldManager=nodestrap{options}"), APPLY, manifest)
        }
    }
}

fn real_events(lab: &Lab, uri: &str, revision: u64) -> Vec<Value> {
    let text = lab.fetch(&format!("{uri}&watch=true&timeoutSeconds=2&resourceVersion={revision}"));
    serde_json::Deserializer::from_slice(&text).into_iter().map(Result::unwrap).collect()
}

fn answers_as_the_real_server_does(release: &'static lab::Release) {
    let lab = Lab::borrow_of(release);
    let model = std::cell::RefCell::new(Model::default());
    let server = |send| Server { send, names: BTreeMap::new(), guards: BTreeMap::new() };
    let mut real = server(Box::new(|request| {
        lab.call_as(&request.method, &request.uri, &request.content_type, &request.body)
    }));
    let mut modelled = server(Box::new(|request| {
        let (code, body) = model.borrow_mut().handle(request);
        (code, (*body).clone())
    }));
    let watches = [
        format!("{NODES}?"),
        format!("{CONFIGMAPS}?"),
        format!("{DAEMONSETS}?fieldSelector=metadata.name%3Da"),
    ];
    let (mut rng, mut codes, mut events) =
        (fastrand::Rng::with_seed(release.minor.into()), BTreeMap::new(), 0);
    // In rounds, as the real server keeps only its latest events.
    for round in 0..REQUESTS / 150 {
        let (real_start, model_start) = (lab.revision(), model.borrow().revision);
        for number in 0..150 {
            let request = random_request(&mut rng);
            let is_guarded = ["PATCH", "DELETE"].contains(&&*request.method) && rng.bool();
            // An apply with another's uid is refused either way, but its conflicts decide the code.
            let kinds = if request.content_type == APPLY { 4 } else { 5 };
            let guard = is_guarded.then(|| [[0, 0], [0, 0], [0, 1], [9, 9], [9, 0]][rng.usize(..kinds)]);
            let case = format!(
                "request {round}.{number}: {} {} {} guarded by {guard:?}",
                request.method, request.uri, request.body
            );
            let expected = real.answer(request.clone(), guard);
            assert_eq!(modelled.answer(request, guard), expected, "{case}");
            *codes.entry(expected.0).or_insert(0) += 1;
        }
        let streams = std::thread::scope(|scope| {
            watches
                .each_ref()
                .map(|uri| scope.spawn(|| real_events(&lab, uri, real_start)))
                .map(|watch| watch.join().unwrap())
        });
        for (uri, stream) in watches.iter().zip(streams) {
            let ours =
                model.borrow().events_after(&Request::new("GET", uri, "", Value::Null), model_start).unwrap();
            let gists = |server: &mut Server, events: &[Value]| {
                Vec::from_iter(
                    events.iter().map(|event| (event["type"].clone(), server.gist(&event["object"]))),
                )
            };
            assert_eq!(gists(&mut modelled, &ours), gists(&mut real, &stream), "round {round}: {uri}");
            events += stream.len();
        }
    }
    println!("{codes:?}, {events} events");
    assert!(
        [200, 201, 404, 409, 422].iter().all(|code| codes[code] > 20) && events > 200,
        "{codes:?} {events}"
    );

    // A watch from the future is accepted and silent, and one from before a restart has expired.
    let (mut model, watch) = (model.borrow_mut(), Request::new("GET", NODES, "", Value::Null));
    assert_eq!(
        model.events_after(&watch, model.revision + 1000),
        Some(real_events(&lab, &watches[0], lab.revision() + 1000))
    );
    model.compact();
    lab.kill("kube-apiserver");
    lab.start_api();
    lab.await_api();
    assert_eq!(model.events_after(&watch, 1), None);
    // It answers 429 until its cache has filled.
    let answer = lab::wait_for("a watch", || {
        real_events(&lab, &watches[0], 1).pop().filter(|event| event["code"] != 429)
    });
    assert_eq!((&answer["type"], &answer["object"]["code"]), (&json!("ERROR"), &json!(410)));
}

#[test]
fn the_model_answers_as_1_18_does() {
    answers_as_the_real_server_does(&V1_18);
}

#[test]
fn the_model_answers_as_1_34_does() {
    answers_as_the_real_server_does(&V1_34);
}
