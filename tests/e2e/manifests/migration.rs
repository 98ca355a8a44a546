//! A site that the last release set up, with a record for each step.

use super::*;

const SITE: &str = "
    untaint.settle = '0s'
    infra.enabled = false
    apply.all = { path = 'all.json', prune = true }
    apply.handed = { path = 'handed.json', once = true }
    patch.alone = { resource = 'cm/theirs', patch.data.a = '{{ edition }}', template = true }
    helm.chart = { chart = 'chart', values = ['values.yaml'], template = true }";

fn write_files(host: &Host, edition: &str, more: &[Value]) {
    host.configure(format!("{SITE}\nvars.edition = '{edition}'"));
    let objects = [&[map("m", edition), job("setup", "1", json!({}))], more].concat();
    host.files.write("all.json", String::from_iter(objects.iter().map(Value::to_string)));
    host.files.write("handed.json", map("handed", "1").to_string());
    host.files.write("values.yaml", "a: '{{ edition }}'");
    host.files.write("chart/Chart.yaml", "apiVersion: v2\nname: c\nversion: 1.0.0");
    host.files.write("chart/templates/map.yaml", map("charted", "{{ .Values.a }}").to_string());
}

/// Three running agents of the last release. The first two have edition 2, and the third still has edition 1.
fn released_site(lab: &Lab) -> ([Host; 3], [Agent; 3]) {
    lab.create(CONFIGMAPS, map("theirs", "0"));
    let hosts = ["cp-1", "cp-2", "cp-3"].map(|node| lab.host(node, "").with_env("PATH", HELM_4.folder()));
    let old = hosts.each_ref().map(|host| host.running(released("dev")));
    write_files(&old[2], "1", &[]);
    old[2].bootstrap();
    old[..2].iter().for_each(|host| write_files(host, "2", &[map("later", "2")]));
    let agents = old.each_ref().map(Host::serve);

    let at = "2026-01-01T00:00:00Z";
    let conditions = ["SuccessCriteriaMet", "Complete"]
        .map(|kind| json!({ "type": kind, "status": "True", "reason": "CompletionsReached" }));
    let status = json!({ "startTime": at, "completionTime": at, "succeeded": 1, "conditions": conditions });
    lab.patch(&format!("{JOBS}/setup/status"), json!({ "status": status }));
    until("the Job's end to be recorded", || {
        let data = lab.get(&format!("{RECORDS}/nodestrap.apply.all"))["data"]["record.json"].take();
        String::from_utf8(serde_json::from_value::<ByteString>(data).unwrap().0)
            .unwrap()
            .contains("\"Complete\"")
    });
    lab.delete(&format!("{JOBS}/setup?propagationPolicy=Background"));
    lab.delete(&map_path("handed"));
    lab.clear_audit();
    (hosts, agents)
}

const EDITION_2: &str = "charted=2 later=2 m=2 theirs=2";

#[test]
#[ignore = "builds the last release: make test-compatibility"]
fn three_nodes_are_upgraded_in_every_order_with_no_write_to_an_object() {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let lab = site();
        let (hosts, mut agents) = released_site(&lab);
        hosts[0]
            .run("plan --exit-code")
            .exits(0)
            .says(&["from the earlier release's records", "No changes."]);
        hosts[0].run("push").exits(1).says(&["upgrade nodestrap on its nodes first"]);
        for (position, at) in order.into_iter().enumerate() {
            agents[at].stop();
            agents[at] = hosts[at].start("run");
            if (position, at) == (0, 2) {
                assert_has(
                    &hosts[at].await_code("site", "migration-awaited"),
                    &["nodestrap.apply.all (from cp-1)", "set version"],
                );
            } else {
                agents[at].await_ready();
            }
        }
        until("all to be ready", || hosts.iter().all(|host| host.run("status").code == Some(0)));
        assert_eq!(
            (&*maps(&lab), lab.object_writes(), active_number(&lab)),
            (EDITION_2, Vec::new(), 1),
            "{order:?}"
        );
        let outdated = ["cp-1", "cp-2", "cp-3"].map(|node| lab.site_report(node)["outdated"].take());
        assert_eq!(outdated, [json!([]), json!([]), json!(["apply.all", "helm.chart", "patch.alone"])]);

        // The inventory knows what to prune, that the Job has ended, and that `once` is over.
        write_files(&hosts[1], "2", &[]);
        agents[1].reload();
        until("the prune", || !lab.exists(&map_path("later")));
        hosts[1].run("push").exits(0);
        assert!(
            lab.object_writes().iter().all(|write| write.starts_with("delete") && write.ends_with("/later"))
        );
    }
}

#[test]
#[ignore = "builds the last release: make test-compatibility"]
fn an_agent_that_has_not_been_upgraded_writes_nothing_whatever_its_files() {
    let lab = site();
    let (hosts, agents) = released_site(&lab);
    drop(agents);
    hosts[0].bootstrap();
    lab.delete(&map_path("m"));
    let old = hosts[1].running(released("dev"));
    for edition in ["2", "3"] {
        write_files(&old, edition, &[]);
        let _agent = old.start("run");
        old.await_code(STEP, "version-superseded");
    }
    assert_eq!(lab.object_writes(), [""; 0]);
}

#[test]
#[ignore = "builds the last release: make test-compatibility"]
fn files_with_a_version_need_not_be_those_in_force() {
    let lab = site();
    let (hosts, _) = released_site(&lab);
    replace_node(&lab, "cp-3");
    write_files(&hosts[2], "3", &[]);
    set_version(&hosts[2], "3");
    hosts[2].bootstrap();
    assert_eq!((&*maps(&lab), lab.list(JOBS).len()), ("charted=3 m=3 theirs=3", 0));
}

#[test]
#[ignore = "builds the last release: make test-compatibility"]
fn the_records_of_a_renamed_step_and_of_a_disabled_chart_undo_nothing() {
    let lab = site();
    let (hosts, _) = released_site(&lab);
    let host = &hosts[0];
    // This record comes after the live one by name, and has never seen the Job end.
    let mut stale = lab.get(&format!("{RECORDS}/nodestrap.apply.all"));
    let ByteString(json) = serde_json::from_value(stale["data"]["record.json"].take()).unwrap();
    let record = String::from_utf8(json).unwrap().replace(r#","end":"Complete""#, "");
    lab.create(RECORDS, json!({ "metadata": { "name": "nodestrap.apply.old" }, "type": stale["type"], "stringData": { "record.json": record } }));
    let mut upgrade = lab.as_admin(HELM_4.program());
    assert!(
        upgrade
            .args(["upgrade", "chart", "--set=a=theirs"])
            .arg(host.files.path("chart"))
            .output()
            .unwrap()
            .status
            .success()
    );
    for enabled in [false, true] {
        host.files.write("conf.d/chart.toml", format!("helm.chart.enabled = {enabled}"));
        host.bootstrap();
    }
    assert_eq!((&*maps(&lab), lab.object_writes()), ("charted=theirs later=2 m=2 theirs=2", Vec::new()));
}

#[test]
#[ignore = "builds the last release: make test-compatibility"]
fn a_site_can_go_back_to_the_last_release_and_be_upgraded_again() {
    let lab = site();
    let host = machine(&lab, "cp-1", "", &[map("m", "1")]);
    host.bootstrap();
    lab.delete(RECORDS);
    host.running(released("dev")).bootstrap();
    host.bootstrap().says(&["generation 2, from the earlier release's records"]);
    assert_eq!(lab.object_writes().len(), 1);
}
