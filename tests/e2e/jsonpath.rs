//! Waits on a JSONPath, beside `kubectl wait`, and the other keys that say what a wait covers.

use serde_json::{Value, json};

use crate::lab::*;

const TAKEN: &str = r#"
    {.status.phase}=Running
    {.status.phase}=running
    {.status.phase}=Pending
    {.status.phase}
    {.status.reason}
    {.status.reason}=x
    .status.phase=Running
    status.phase=Running
    {status.phase}=Running
    {.status.phase}="Running"
    {.status.phase}='Running'
    {.status.phase}= Running
    {.kind}=Pod
    {.apiVersion}=v1
    {.status}
    {.status}=x
    {.spec.containers}=x
    {.spec.hostNetwork}=true
    {.spec.hostNetwork}=True
    {.spec.hostPID}=false
    {.spec.terminationGracePeriodSeconds}=0
    {.spec.terminationGracePeriodSeconds}=0.0
    {.spec.activeDeadlineSeconds}=2000000000
    {.spec.containers[0].name}=main
    {.spec.containers[1].name}=main
    {.spec.containers[-1].name}=side
    {.spec.containers[-3].name}=side
    {.spec.containers[2].name}
    {.spec.containers[*].image}=none
    {.spec.containers[*].name}
    {.spec.containers[*].ports[*].containerPort}=80
    {.spec.containers.name}=main
    {.spec.containers[?(@.name=="side")].image}=none
    {.spec.containers[?(@.name=='side')].ports[0].containerPort}=80
    {.spec.containers[?(@.name == "main")].image}=none
    {.spec.containers[?(@.name=="other")]}
    {.spec.containers[?(@.image=="none")].name}=main
    {.spec.containers[?(@.tty==true)].name}=side
    {.spec.containers[1].ports[?(@.containerPort==80)].protocol}=TCP
    {.spec.containers[1].ports[?(@.containerPort=="80")].protocol}=TCP
    {.status.conditions[?(@.type=="Ready")].status}=True
    {.status.conditions[?(@.type=="Ready")].status}=False
    {.status.conditions[?(@.type=="Ready")].lastProbeTime}
    {.status.conditions[?(@.type=="Ready")].lastProbeTime}=null
    {.status.conditions[?(@.type=="Ready")].lastProbeTime}=<nil>
    {.status.conditions[?(@.type=="Ready")]}
    {.status[?(@.type=="Ready")]}
    {.metadata.labels.app\.kubernetes\.io/name}=web
    {.metadata.labels.app.kubernetes.io/name}=web
    {.metadata.labels['app\.kubernetes\.io/name']}=web
    {.metadata['name']}=it
    {.metadata.labels.*}=web
    {.metadata.annotations.*}
    {.metadata.annotations.empty}
    {.metadata.annotations.padded}=é b
    {.metadata.annotations.equal}=a==b
    {.metadata.name[0]}=i
    {.metadata.managedFields[0].manager}=kubeadm
"#;

const REFUSED: &str = r#"
    {..phase}=Running
    {$.status.phase}=Running
    {.spec.containers[0:1].name}=main
    {.spec.containers[0,1].name}=main
    {.spec.containers[?(@.name!="main")].name}=side
    {.spec.containers[?(@.ports)].name}=side
    {.spec.containers[1].ports[?(@.containerPort>1)].protocol}=TCP
    {.metadata.labels['app.kubernetes.io/name']}=web
    {.metadata.name}{.status.phase}=itRunning
    {range .spec.containers[*]}{.name}{end}
    {.status.phase}=
    {.status.phase}=a=b
    {.status.phase}==Running
    {.status.phase
    {}
"#;

fn rows(table: &str) -> impl Iterator<Item = &str> {
    table.lines().map(str::trim).filter(|row| !row.is_empty())
}

fn wait_on(resource: &str, path: &str) -> String {
    format!("resource = '{resource}'\njsonpath = {}\n", toml::Value::from(path))
}

#[test]
fn a_jsonpath_is_met_exactly_when_kubectl_finds_it_so() {
    let lab = Lab::borrow();
    let side = json!({ "name": "side", "image": "none", "tty": true, "ports": [{ "containerPort": 80 }] });
    let spec = json!({ "containers": [{ "name": "main", "image": "none" }, side], "hostNetwork": true, "activeDeadlineSeconds": 2_000_000_000 });
    let annotations = json!({ "empty": "", "padded": " é b\n", "equal": "a==b" });
    let metadata =
        json!({ "name": "it", "labels": { "app.kubernetes.io/name": "web" }, "annotations": annotations });
    lab.create(PODS, json!({ "metadata": metadata, "spec": pod_spec(spec) }));
    lab.run_pod(&format!("{PODS}/it"));
    let config =
        rows(TAKEN).enumerate().map(|(at, path)| format!("[wait.w{at}]\n{}", wait_on("pod/it", path)));
    let plan = lab.host("cp-1", &String::from_iter(config)).run("plan --json").json();
    let mut met = 0;
    for (at, path) in rows(TAKEN).enumerate() {
        let step = plan["steps"]
            .as_array()
            .unwrap()
            .iter()
            .find(|step| step["name"] == format!("wait.w{at}"))
            .unwrap();
        let theirs = lab.try_kubectl(&["wait", "pod/it", "--timeout=0", &format!("--for=jsonpath={path}")]);
        let words = String::from_utf8_lossy(&theirs.stderr);
        assert_eq!(step["state"] == "satisfied", theirs.status.success(), "{path}: {step} {words}");
        let gives_up = words.contains("more than one") || words.contains("nested object");
        assert_eq!(step["code"] == "jsonpath-unusable", gives_up, "{path}: {step} {words}");
        met += usize::from(theirs.status.success());
    }
    println!("{met} of {} are met", rows(TAKEN).count());
    assert!((25..45).contains(&met), "{met}");
}

#[test]
fn a_jsonpath_that_we_do_not_support_is_refused_at_load() {
    for path in rows(REFUSED) {
        Host::new(&format!("[wait.it]\n{}", wait_on("pod/it", path)))
            .run("check")
            .exits(2)
            .says(&["config.toml:3: ", "jsonpath"]);
    }
}

#[test]
fn keys_that_do_not_go_together_are_refused() {
    for (keys, cause) in [
        ("resource = 'pod/x'\nexists = false", "[absent.NAME]"),
        ("resource = 'pod/x'\nexists = true\ncondition = 'Ready'", "only one of"),
        ("resource = 'pod/x'\nexists = true\nall = true", "either a name"),
        ("resource = 'pods'\nexists = true", "either a name"),
        ("resource = 'nodes'\nexists = true\nthis_node = true", "only for pods"),
        ("resource = 'pod/x'\ncondition = 'jsonpath={.a}=b'", "the key jsonpath"),
    ] {
        Host::new(&format!("[wait.it]\n{keys}")).run("check").exits(2).says(&[cause]);
    }
}

fn waiting(lab: &Lab, keys: &str) -> (Host, Agent) {
    lab.add_node("cp-1 marked");
    let host = lab.host("cp-1", &format!("{QUICK}[wait.it]\n{keys}"));
    let agent = host.start("run");
    (host, agent)
}

#[test]
fn a_wait_for_a_secrets_value_shows_neither_that_nor_the_one_it_finds() {
    let lab = Lab::borrow();
    lab.create(SECRETS, json!({ "metadata": { "name": "it" }, "data": { "a": "Zmlyc3Qx" } }));
    let (host, mut agent) = waiting(&lab, &wait_on("secret/it", "{.data.a}=c2Vjb25k"));
    assert_eq!(host.await_code("wait.it", "not-done"), "secret/default/it: {.data.a} has another value");
    lab.patch(&format!("{SECRETS}/it"), json!({ "data": { "a": "c2Vjb25k" } }));
    agent.await_ready();
    agent.stop().never_says("Zmlyc3Qx").never_says("c2Vjb25k");
}

#[test]
fn exists_waits_for_the_object_and_stays_done() {
    let lab = Lab::borrow();
    let (host, mut agent) = waiting(&lab, "resource = 'cm/it'\nexists = true");
    host.await_code("wait.it", "object-absent");
    lab.create(CONFIGMAPS, configmap("it"));
    agent.await_ready();
    lab.delete(&format!("{CONFIGMAPS}/it"));
    lab.add_taint("cp-1", &format!("{CONTROL_PLANE}:NoSchedule"));
    agent.await_ready();
    assert_eq!(host.step("wait.it")["reason"], "configmap/default/it: exists");
}

#[test]
fn all_needs_one_object_and_then_every_one() {
    let lab = Lab::borrow();
    let (host, mut agent) = waiting(&lab, "resource = 'pods'\nall = true\ncondition = 'Ready'");
    assert_eq!(host.await_code("wait.it", "no-match"), "there are no pods yet");
    ["a", "b"].iter().for_each(|name| lab.add_pod(name, json!({ "nodeName": "cp-1" })));
    lab.run_pod(&format!("{PODS}/a"));
    agent.await_status("waiting: pod/default/b: it has no condition Ready yet");
    assert!(!agent.has_been_ready());
    lab.run_pod(&format!("{PODS}/b"));
    agent.await_ready();
}

#[test]
fn this_node_counts_no_pod_elsewhere() {
    let lab = Lab::borrow();
    ["ready", "stuck"].iter().for_each(|name| lab.add_pod(name, json!({ "nodeName": "cp-2" })));
    lab.run_pod(&format!("{PODS}/ready"));
    let (host, mut agent) = waiting(&lab, "resource = 'pods'\nthis_node = true\ncondition = 'Ready'");
    assert_has(&host.await_code("wait.it", "no-match"), &["spec.nodeName=cp-1"]);
    lab.add_pod("here", json!({ "nodeName": "cp-1" }));
    lab.run_pod(&format!("{PODS}/here"));
    agent.await_ready();
}

#[test]
fn keep_withdraws_ready_for_as_long_as_it_does_not_hold() {
    let lab = Lab::borrow();
    lab.create(CONFIGMAPS, configmap("it"));
    let (host, mut agent) = waiting(&lab, &(wait_on("cm/it", "{.data.a}=b") + "keep = true"));
    let set = |value: Value| lab.patch(&format!("{CONFIGMAPS}/it"), json!({ "data": { "a": value } }));
    agent.await_ready();
    for (value, why) in [
        (json!("c\nREADY=1"), r#"{.data.a} is "c\nREADY=1", not "b""#),
        (Value::Null, "it has no {.data.a} yet"),
    ] {
        set(value);
        agent.await_status(why);
        until("the verdict to go", || lab.verdict("cp-1")["status"] == "False");
        host.run("status").exits(1);
        set("b".into());
        agent.await_ready();
        assert_eq!(lab.verdict("cp-1")["status"], "True");
    }
}
