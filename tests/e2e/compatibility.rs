//! Our two promises, against a build of the last release: what it offered works, and what it stored opens.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::lab::*;

/// Every kind of step that the first release has.
const EVERYTHING: &str = "
    untaint.settle = '100ms'
    infra.labels = 'region=infra'
    machinesets.mirror_taints = true
    nodes.pool = { names = ['w1'], labels = 'pool=gpu', taints = ['pool=gpu:PreferNoSchedule'] }
    apply.site = { path = 'site.json', force = false }
    tolerate.sdn = { namespace = 'kube-system', daemonset = 'sdn', taints = ['a:NoExecute'] }
    wait.nodes = { resource = 'node/w1', condition = 'Ready', timeout = '1m', after = ['apply.site'] }";

fn site() -> Lab {
    let lab = Lab::start(&V1_34);
    lab.add_nodes(&["cp-1 marked", "cp-2 marked", "w1", "w2", "w3"]);
    lab.create(DAEMONSETS, workload("DaemonSet", "sdn", json!({})));
    lab.define("cluster.x-k8s.io", "v1beta1", "MachineSet", "Namespaced");
    let spec = json!({ "template": { "spec": { "taints": [taint("a:NoSchedule")] } } });
    lab.create(
        "/apis/cluster.x-k8s.io/v1beta1/namespaces/default/machinesets",
        json!({ "apiVersion": "cluster.x-k8s.io/v1beta1", "kind": "MachineSet", "metadata": { "name": "a" }, "spec": spec }),
    );
    lab
}

fn current(lab: &Lab, node: &str) -> Host {
    let host = lab.host(node, EVERYTHING);
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "site" }, "stringData": { "a": "b" } });
    host.files.write("site.json", format!("{}{secret}", configmap("site")));
    host
}

fn as_released(host: &Host) -> Host {
    host.running_release(released("dev"))
}

/// Apart from those to our own Secrets, and to the Node's status, where this release says which generation it runs.
fn patches(lab: &Lab) -> Vec<String> {
    lab.writes()
        .into_iter()
        .filter(|write| write.starts_with("patch") && !write.contains(RECORDS) && !write.contains("/status"))
        .collect()
}

#[test]
#[ignore = "builds the last release: make test-compatibility"]
fn each_version_takes_over_what_the_other_stored_without_a_write() {
    let releases = [first_release(), released("dev")];
    for (release, release_goes_first) in
        releases.iter().flat_map(|release| [(release, true), (release, false)])
    {
        let lab = site();
        let new = current(&lab, "cp-1");
        let old = new.running(release.clone());
        let (first, second) = if release_goes_first { (&old, &new) } else { (&new, &old) };
        first.bootstrap();
        let written = patches(&lab);
        // The stored verdict is what lets it skip this window.
        second.configure(EVERYTHING.replace("100ms", "1h"));
        second.run("plan").exits(0).says(&["No changes."]);
        second.bootstrap();
        assert_eq!(patches(&lab), written);

        // The claims say what to take back, and the fingerprint shows the field that was dropped.
        second.files.write("site.json", configmap("site").to_string().replace(r#""a":"b""#, ""));
        second.configure(
            "infra = { labels = 'region=infra', names = ['w3'] }\napply.site.path = 'site.json'
             tolerate.sdn = { namespace = 'kube-system', daemonset = 'sdn', taints = ['b'] }",
        );
        second.bootstrap();
        assert_eq!(lab.matching("region"), ["w3"]);
        assert!(lab.matching("pool").is_empty() && lab.taints("w1").is_empty());
        assert_eq!(lab.tolerations("sdn"), json!([{ "key": "b", "operator": "Exists" }]));
        assert_eq!(lab.get(&format!("{CONFIGMAPS}/site")).get("data"), None);
    }
}

/// The kinds of step that the last release added, with the keys that leave something in a record.
const RECORDED: &str = "
    untaint.settle = '0s'
    vars.word = 'rendered'
    apply.site = { path = 'site.json', template = true, prune = true, ignore = ['spec.replicas'] }
    apply.handed = { path = 'handed.json', once = true }
    patch.folded = { resource = 'cm/site', patch.data.p = 'folded', restart = ['deploy/app'] }
    patch.alone = { resource = 'ds/sdn', namespace = 'kube-system', patch.metadata.labels.p = 'alone' }
    helm.chart = { chart = 'chart', values = ['values.yaml'] }
    absent.old.resource = 'cm/old'
    nodes.pool = { names = ['w1'], labels = 'pool=gpu' }";

#[test]
#[ignore = "builds the last release: make test-compatibility"]
fn the_releases_records_and_charts_are_taken_over_with_no_write_to_an_object() {
    let lab = site().without_health();
    lab.label("w1", "pool", Some("db"));
    let new = lab.host("cp-1", RECORDED).with_env("PATH", HELM_4.folder());
    let mut map = configmap("site");
    map["data"]["a"] = "{{ word }}".into();
    let app = workload("Deployment", "app", json!({}));
    new.files.write("site.json", format!("{map}{app}{}", configmap("dropped")));
    new.files.write("handed.json", configmap("handed").to_string());
    new.files.write("values.yaml", "a: b");
    new.files.write("chart/Chart.yaml", "apiVersion: v2\nname: c\nversion: 1.0.0");
    new.files.write("chart/templates/map.yaml", configmap("charted").to_string());
    let old = as_released(&new);
    old.bootstrap();
    lab.delete(&format!("{CONFIGMAPS}/handed"));
    lab.clear_audit();
    new.run("plan --exit-code").exits(0);
    new.bootstrap();
    assert_eq!(lab.object_writes(), [""; 0]);

    // The records say what to prune and that `once` is over, and the Node which label to put back.
    new.files.write("site.json", format!("{map}{app}"));
    new.configure(RECORDED.replace("labels = 'pool=gpu'", "labels = 'other=x'"));
    new.bootstrap();
    let names = lab.list(CONFIGMAPS).into_iter().map(|map| map["metadata"]["name"].clone());
    assert_eq!(Vec::from_iter(names), ["charted", "site"]);
    assert_eq!(lab.labels("w1")["pool"], "db");
}

/// Each path in `value` with the type found there. A list's items share one path.
fn fields(value: &Value, path: &str, found: &mut BTreeSet<String>) {
    found.insert(format!("{path}: {:?}", std::mem::discriminant(value)));
    match value {
        Value::Object(map) => {
            map.iter().for_each(|(key, value)| fields(value, &format!("{path}.{key}"), found))
        }
        Value::Array(items) => items.iter().for_each(|item| fields(item, &format!("{path}[]"), found)),
        _ => {}
    }
}

#[track_caller]
fn assert_keeps_fields(old: &Finished, new: &Finished) {
    let [mut before, mut now] = [BTreeSet::new(), BTreeSet::new()];
    fields(&old.json(), "", &mut before);
    fields(&new.json(), "", &mut now);
    assert!(before.len() > 5, "{}", old.stdout);
    assert_eq!(before.difference(&now).collect::<Vec<_>>(), [""; 0]);
    assert_eq!(old.code, new.code);
}

#[test]
#[ignore = "builds the last release: make test-compatibility"]
fn the_json_fields_of_the_release_are_there_and_each_reads_the_others_status_file() {
    let lab = site();
    lab.add_pod("stuck", json!({ "nodeSelector": { "no": "such" } }));
    let new = current(&lab, "cp-1");
    let old = as_released(&new);
    let import =
        concat!("import --list ", env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/inventories/openshift.ini");
    for command in ["plan --json", "explain --json", import] {
        assert_keeps_fields(&old.run(command), &new.run(command));
    }
    let graph = old.run("plan --graph").stdout;
    assert_has(
        &new.run("plan --graph").stdout,
        &Vec::from_iter(graph.lines().filter_map(|line| Some(line.split_once('[')?.1))),
    );
    for service in [&old, &new] {
        let mut agent = service.serve();
        assert_keeps_fields(&old.run("status --json").exits(0), &new.run("status --json"));
        assert!(new.run("status").stdout.starts_with(&old.run("status").stdout));
        agent.stop();
    }
}

#[test]
#[ignore = "builds the last release: make test-compatibility"]
fn the_commands_flags_and_message_ids_of_the_release_are_there() {
    let new = Host::new("");
    let old = as_released(&new);
    for command in ["", "run", "plan", "status", "check", "render", "explain", "fleet", "import"] {
        let [before, now] = [&old, &new].map(|host| host.run(&format!("{command} --help")).exits(0).stdout);
        let flags: Vec<_> = before.split_whitespace().filter(|word| word.starts_with("--")).collect();
        assert!(flags.len() >= 4);
        assert_has(&now, &flags);
    }
    let catalog = std::fs::read_to_string(old.program.with_extension("catalog")).unwrap();
    let ids: Vec<_> = catalog.lines().filter_map(|line| line.strip_prefix("-- ")).collect();
    assert_eq!(ids.len(), 15);
    assert_has(include_str!("../../src/report/journal.rs"), &ids);
}

#[test]
#[ignore = "builds the last release: make test-compatibility"]
fn the_two_versions_run_side_by_side_without_a_fight() {
    let lab = site();
    lab.label("w1", "pool", Some("db"));
    let hosts = [current(&lab, "cp-1"), as_released(&current(&lab, "cp-2"))];
    let mut agents = hosts.each_ref().map(Host::serve);
    // A status line about a pause shows that an agent has seen, and acted on, everything before it.
    let settle = |agents: &mut [Agent; 2]| {
        lab.annotate("cp-2", "nodestrap/paused", Some("true"));
        agents.iter_mut().for_each(|agent| while !agent.await_ready().contains("paused") {});
        lab.annotate("cp-2", "nodestrap/paused", None);
        agents.iter_mut().for_each(|agent| while agent.await_ready().contains("paused") {});
        patches(&lab).len()
    };

    lab.label("w1", "pool", None);
    lab.delete(&format!("{NODES}/w2"));
    lab.patch(
        &format!("{DAEMONSETS}/sdn"),
        json!({ "spec": { "template": { "spec": { "tolerations": null } } } }),
    );
    until("the repairs", || {
        lab.matching("pool=gpu") == ["w1"]
            && lab.matching("region") == ["w1", "w3"]
            && lab.tolerations("sdn").is_array()
    });
    settle(&mut agents);
    let written = settle(&mut agents);
    assert_eq!(settle(&mut agents), written);
    for agent in &mut agents {
        agent.stop().exits(0).never_says("blocked");
    }
}

#[test]
#[ignore = "builds the last release: make test-compatibility"]
fn a_chart_that_the_release_has_patched_live_is_left_as_it_is_and_then_upgraded_with_its_patch() {
    let lab = site().without_health();
    let tables = "helm.chart.chart = 'chart'
        tolerate.agent.daemonset = 'agent'
        patch.agent = { resource = 'ds/agent', patch.spec.template.spec.priorityClassName = 'high' }";
    let new = lab.host("cp-1", &format!("untaint.settle = '0s'\n{tables}")).with_env("PATH", HELM_4.folder());
    let write_chart = |host_name: &str| {
        let pod =
            json!({ "priorityClassName": "low", "hostname": host_name, "tolerations": [{ "key": "own" }] });
        let agent = serde_json::to_string_pretty(&workload("DaemonSet", "agent", pod)).unwrap();
        new.files.write("chart/templates/agent.yaml", agent);
    };
    new.files.write("chart/Chart.yaml", "apiVersion: v2\nname: c\nversion: 1.0.0");
    write_chart("old");
    as_released(&new).bootstrap();
    lab.clear_audit();
    new.run("plan --exit-code").exits(0);
    new.bootstrap().says(&["deployed at revision 1"]);
    assert_eq!(lab.object_writes(), [""; 0]);

    let path = "/apis/apps/v1/namespaces/default/daemonsets/agent";
    let before = lab.generation(path);
    write_chart("new");
    new.bootstrap().says(&["deployed at revision 2"]);
    let pod = lab.get(path)["spec"]["template"]["spec"].take();
    assert_eq!((&pod["hostname"], &pod["priorityClassName"]), (&json!("new"), &json!("high")));
    assert_eq!((pod["tolerations"].as_array().unwrap().len(), lab.generation(path)), (2, before + 1));
}
