//! Single refusals whose message, or whose handling, depends on a value.

use std::os::unix::fs::PermissionsExt;

use super::*;

fn templated(lab: &Lab, keys: &str, value: &str, manifest: &str) -> Host {
    let host = lab.host(
        "cp-1",
        &format!("vars.x = '{value}'\n{QUICK}[apply.a]\npath = 'a.yaml'\ntemplate = true\n{keys}"),
    );
    host.files.write("a.yaml", manifest.replace("NAME", "it"));
    host
}

fn charted(lab: &Lab, helm: &Helm, name: &str, values: &str, template: &str) -> Host {
    let host = lab.host("cp-1", &format!("{QUICK}[helm.{name}]\nchart = 'c'\nvalues = ['v.yaml']"));
    host.files.write("v.yaml", values);
    write_chart(&host, "c", &template.replace("NAME", name));
    host.with_env("PATH", helm.folder())
}

fn borrowed() -> Loan {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    lab
}

#[test]
fn a_variable_with_an_ampersand_is_shown_only_with_show_secrets() {
    let lab = borrowed().without_health();
    templated(&lab, "", "0ld&dor1x", &job("'{{ x }}'")).bootstrap();
    let host = templated(&lab, "", "Tr0ub&dor1x", &job("'{{ x }}'"));
    let (_, shown) = shown_by_service(&lab, &host, &["apply.a".into()]);
    assert_has(&shown, &["job/default/it", "spec.template", "field is immutable"]);
    assert!(!shown.contains("dor1x"), "{shown}");
    host.run("plan").exits(1).never_says("dor1x");
    host.run("plan --show-secrets").exits(1).says(&["    > Job.batch \"it\" is invalid", "dor1x"]);

    let mut agent = host.start("run");
    host.await_code("apply.a", "write-invalid");
    host.run("status --show-secrets").exits(1).says(&["    > Job.batch \"it\" is invalid", "dor1x"]);
    assert_has(
        &row(&host.run("status --json --show-secrets").json(), "apply.a")["messages"].to_string(),
        &["dor1x"],
    );
    let file = host.files.path("run/nodestrap/messages.json");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    host.files.write("a.yaml", job("'0ld&dor1x'").replace("NAME", "it"));
    agent.reload();
    agent.await_ready();
    assert!(!file.exists());
}

#[test]
fn a_pods_previous_value_is_not_quoted_from_the_servers_diff() {
    let lab = borrowed().without_health();
    templated(&lab, "", "previous-secret", &pod("'{{ x }}'")).bootstrap();
    let run = templated(&lab, "", "next", &pod("'{{ x }}'")).run("run --once");
    run.exits(1).says(&["pod/default/it", "pod updates may not change"]).never_says("previous-secret");
}

#[test]
fn plan_shows_a_secrets_values_only_with_show_secrets() {
    let lab = borrowed();
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: it}, data: {a: '{{ x }}'} }";
    templated(&lab, "", "b2xk", secret).bootstrap();
    let host = templated(&lab, "", "bmV3", secret);
    host.run("plan").exits(0).says(&["~ data.a: (hidden)"]);
    host.run("plan --show-secrets").exits(0).says(&[r#"~ data.a: "b2xk" -> "bmV3""#]);
}

#[test]
fn a_policys_denial_deletes_nothing_whatever_words_the_variables_hold() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let map = "{apiVersion: v1, kind: ConfigMap, metadata: {name: it}, data: {a: '{{ x }}'} }";
    templated(&lab, "", "first", map).bootstrap();
    let (path, rule) = (
        format!("{CONFIGMAPS}/it"),
        json!({ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["configmaps"] }),
    );
    let uid = lab.get(&path)["metadata"]["uid"].take();
    lab.add_policy("frozen", rule, json!({ "expression": "false" }));
    until("the policy", || {
        lab.call("PATCH", &format!("{path}?dryRun=All"), &json!({ "data": { "a": "b" } })).0 == 422
    });
    for word in ["request", "denied"] {
        let run = templated(&lab, "recreate = true", word, map).run("run --once");
        assert_eq!(lab.get(&path)["metadata"]["uid"], uid);
        run.exits(1).says(&["configmap/default/it: the policy frozen denied the request"]);
    }
}

#[test]
fn a_policys_own_words_are_shown_for_a_manifest_without_variables() {
    let lab = site();
    let host = lab.host("cp-1", &format!("{QUICK}[apply.a]\npath = 'a.json'"));
    let mut map = configmap("it");
    host.files.write("a.json", map.to_string());
    host.bootstrap();
    map["data"]["deny"] = "way".into();
    host.files.write("a.json", map.to_string());
    host.run("run --once").exits(1).says(&["denied request: no way"]).never_says("after b");
}

#[test]
fn data_that_has_slipped_into_a_secrets_metadata_is_not_rendered() {
    let head = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: it\n";
    for (table, text, code) in [
        ("[apply.a]", format!("{head}  stringData:\n    password: hunter2"), 2),
        ("[apply.a]", format!("{head}  password: hunter2"), 2),
        ("[apply.a]", format!("{head}  labels:\n    stringData:\n      password: hunter2"), 2),
        ("[apply.a]", format!("{head}  stringData:\n    password: hunter2").replace("Secret", "Secrte"), 0),
        ("[patch.a]\nresource = 'secret/it'", "metadata:\n  stringData:\n    password: hunter2".into(), 2),
    ] {
        let host = Host::new(&format!("{table}\npath = 'a.yaml'"));
        host.files.write("a.yaml", text);
        let step = &table[1..8];
        host.run(&format!("render {step}")).never_says("hunter2").exits(code).says(&["a.yaml:1"]);
    }
}

#[test]
fn helms_refusals_name_their_object_and_cause_whatever_the_values_are() {
    let lab = borrowed().without_health();
    for (helm, number) in [(&HELM_3, 3), (&HELM_4, 4)] {
        let name = format!("job{number}");
        let template = job("{{ .Values.password | quote }}");
        charted(&lab, helm, &name, "password: first", &template).bootstrap();
        let run = charted(&lab, helm, &name, "password: Tr0ub&dor1x", &template).run("run --once");
        run.exits(1).never_says("dor1x").says(&[&format!("job/{name}: spec.template"), "field is immutable"]);

        let secret = "{apiVersion: v1, kind: Secret, metadata: {name: NAME}, stringData: {a: {{ tpl (toYaml .Values.config) . | quote }} } }";
        let values = "config: {password: \"'it's-hunter2\", other: '{{ .Release.Name }'}";
        let run = charted(&lab, helm, &format!("tpl{number}"), values, secret).run("run --once");
        run.exits(1).never_says("hunter2").says(&["c/templates/t.yaml:1", "tpl"]);

        let name = format!("taken{number}");
        lab.create(CONFIGMAPS, configmap(&name));
        let map = "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Values.own }} } }";
        let run = charted(&lab, helm, &name, &format!("{{key: name, own: {name}}}"), map).run("run --once");
        run.exits(1).says(&[&format!("configmap/default/{name} exists, and is no part of this release")]);

        let host = charted(&lab, helm, &format!("large{number}"), "a: b", "# nothing");
        let mut rng = fastrand::Rng::with_seed(1);
        host.files.write("c/stray", Vec::from_iter((0..1_200_000).map(|_| rng.u8(..))));
        host.run("run --once").exits(1).says(&["the release is larger than the 1 MiB", ".helmignore"]);
    }
}

#[test]
fn a_policys_denial_of_a_workloads_pods_does_not_quote_them() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    lab.start_controllers("deployment,replicaset");
    let rule =
        json!({ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"] });
    let quote = "'no ' + object.spec.containers[0].args[0]";
    lab.add_policy("no-pods", rule, json!({ "expression": "false", "messageExpression": quote }));
    let probe = json!({ "metadata": { "name": "probe" }, "spec": pod_spec(json!({})) });
    until("the policy", || lab.call("POST", &format!("{PODS}?dryRun=All"), &probe).0 == 422);
    let pod = json!({ "containers": [{ "name": "c", "image": "i", "args": ["{{ x }}"] }] });
    let wait = "[wait.it]\nresource = 'deploy/it'";
    let mut agent =
        templated(&lab, wait, "hunter2", &workload("Deployment", "it", pod).to_string()).start("run");
    assert_has(&agent.await_status("its pods are refused"), &["the policy no-pods denied the request"]);
    agent.stop().never_says("hunter2");
}
