//! `plan` shows what a run would do, and where it would stop.

use super::*;

#[test]
fn a_plan_shows_each_field_and_exit_code_tells_whether_there_is_one() {
    let lab = site().without_health();
    let app = |image: &str, labels: Value| {
        let pod = json!({ "containers": [{ "name": "main", "image": image }] });
        with(workload("Deployment", "app", pod), json!({ "metadata": { "labels": labels } }))
    };
    let host = machine(
        &lab,
        "cp-1",
        "prune = true",
        &[app("1", json!({ "old": "x" })), map("dropped", "1"), map("m", "1")],
    );
    host.run("plan --exit-code").exits(1);
    host.bootstrap();
    host.run("plan --exit-code").exits(0).says(&["No changes."]);

    edit_map(&lab, "m", "theirs");
    carry(&host, "prune = true", &[app("2", json!({ "new": "" })), map("m", "1")]);
    lab.clear_audit();
    host.run("plan --exit-code").exits(1).says(&["2 changes to make."]);
    let plan = host.run("plan --json").exits(0).json();
    let step = plan["steps"].as_array().unwrap().iter().find(|step| step["name"] == STEP).unwrap();
    let diff = [
        r#"+ metadata.labels.new: """#,
        r#"- metadata.labels.old: "x""#,
        r#"~ spec.template.spec.containers[name=main].image: "1" -> "2""#,
    ];
    let changes = json!([
        { "object": "deployment/default/app", "diff": diff, "warning": "its pods will restart" },
        { "object": "configmap/default/dropped", "diff": ["- delete, because the manifests no longer have it"], "warning": null },
    ]);
    assert_eq!(step["changes"], changes);
    assert_eq!(step["drift"][0]["diff"], json!([r#"~ data.a: "theirs" -> "1""#]));
    assert_eq!(lab.writes(), [""; 0]);
}

#[test]
fn a_plan_foresees_a_conflict_an_immutable_field_and_an_unknown_one() {
    let lab = site().without_health();
    let host = machine(&lab, "cp-1", "", &[map("m", "1"), job("j", "1", json!({}))]);
    host.bootstrap();
    edit_map(&lab, "m", "theirs");
    let typo = with(workload("Deployment", "app", json!({})), json!({ "spec": { "replica": 2 } }));
    let cases = [
        (map("m", "2"), r#"conflict with "helm" over .data.a"#),
        (job("j", "2", json!({})), "field is immutable"),
        (typo, ".spec.replica"),
    ];
    for (manifest, cause) in &cases {
        carry(&host, "", std::slice::from_ref(manifest));
        host.run("plan").exits(1).says(&["blocked", cause]);
    }
    carry(&host, "", &cases.clone().map(|(manifest, _)| manifest));
    host.run("plan").exits(1).says(&cases.map(|(_, cause)| cause));
}

#[test]
fn the_cause_comes_first_when_a_jobs_template_changes() {
    let lab = site().without_health();
    let host = machine(&lab, "cp-1", "", &[job("j", "1", json!({}))]);
    host.bootstrap();
    carry(&host, "", &[job("j", "2", json!({}))]);
    let _agent = host.start("run");
    let reason = await_reason(&host, "immutable");
    assert_has(&reason[..120], &["job/default/j", "spec.template", "field is immutable"]);
    assert!(reason.len() < 300 && reason.contains("recreate = true"), "{reason}");
}

#[test]
fn a_plan_with_read_only_rights_says_what_the_server_could_not_check() {
    let lab = two_node_site(&V1_34);
    let host = machine(&lab, "cp-1", "", &[map("edited", "1"), map("changed", "1"), map("same", "1")]);
    host.bootstrap();
    edit_map(&lab, "edited", "theirs");

    let objects = [map("edited", "1"), map("changed", "2"), map("same", "1"), map("new", "1")];
    let reader = machine(&lab, "cp-1", "", &objects);
    let reader = reader.using(&account(&lab, "auditor", &["*: get list watch"]));
    reader.run("plan").exits(0).says(&[
        "configmap/default/changed",
        "configmap/default/new",
        "the server could not check this",
        "the server could not check for drift: configmap/default/edited",
        "2 changes to make.",
    ]);
    let viewer = reader.using(&account(&lab, "viewer", &["configmaps: get list watch"]));
    viewer.run("plan").exits(1).says(&["blocked", "cannot list secrets"]);
}
