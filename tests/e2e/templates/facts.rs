//! Templates that use what kubeadm has stored of the cluster.

use serde_json::json;

use super::*;

#[test]
fn check_needs_no_cluster_and_the_rest_waits_for_its_facts() {
    let lab = site();
    let all = "{{ cluster.pod_subnet }} {{ cluster.service_subnet }} {{ cluster.dns_domain }} {{ cluster.endpoint }} {{ cluster.version }}";
    let host = online(&lab, "cp-1", "", &map("it", all));
    host.run("check").exits(0).says(&["Rendered with samples of the cluster's facts: apply.all"]);
    assert_eq!(lab.requests(), [""; 0]);
    host.run("render").exits(1).says(&["kubeadm-config does not exist yet"]);
    host.run("plan").exits(0).says(&["have not been rendered yet"]);

    let mut agent = host.start("run");
    host.await_code("facts", "object-absent");
    until("the untaint", || lab.taints("cp-1").is_empty());
    assert_eq!(lab.object_writes(), [""; 0]);
    lab.upload_facts("10.50.0.0/16");
    agent.await_ready();
    let expected = format!("10.50.0.0/16 10.96.0.0/12 cluster.local 127.0.0.1:{} v1.34.3", lab.port);
    assert_eq!(value(&lab, "it"), expected);
    host.run("render").exits(0).says(&[&expected]);

    agent.stop();
    let written = lab.writes();
    host.bootstrap();
    assert_eq!(lab.writes(), written);
}

#[test]
fn a_new_fact_is_rendered_from_the_files_as_they_were_loaded_and_downgrades_nothing() {
    let lab = site();
    lab.upload_facts("10.50.0.0/16");
    let template = map("it", "{{ edition }} {{ cluster.pod_subnet }}");
    let [old, new] = [("cp-1", "edition: old"), ("cp-2", "edition: new")]
        .map(|(node, variables)| online(&lab, node, variables, &template));
    new.files.write("conf.d/version.toml", "version = '2'");
    let (mut behind, mut ahead) = (old.serve(), new.serve());
    new.files.write("vars.yaml", "edition: unloaded");
    lab.upload_facts("10.60.0.0/16");
    for agent in [&mut behind, &mut ahead] {
        agent.await_log("pod_subnet is 10.60.0.0/16");
    }
    until("the new subnet", || value(&lab, "it") == "new 10.60.0.0/16");
    old.bootstrap().says(&["outdated"]);
    assert_eq!(lab.site_report("cp-1")["generation"], 3);
}

#[test]
fn an_agent_whose_watch_is_behind_does_not_bring_the_old_fact_back() {
    let lab = site();
    lab.upload_facts("10.50.0.0/16");
    let template = map("it", "{{ cluster.pod_subnet }}");
    let is_watch_of_facts = |seen: &Seen| seen.is_watch() && seen.path.contains("kubeadm-config");
    let proxy =
        Proxy::start(&lab, move |seen| if is_watch_of_facts(seen) { Fault::Hang } else { Fault::None });
    let behind = online(&lab, "cp-1", "", &template).using(&proxy.kubeconfig);
    let _agent = behind.serve();
    lab.upload_facts("10.60.0.0/16");
    online(&lab, "cp-2", "", &template).bootstrap();
    until("it to run the new generation", || lab.site_report("cp-1")["generation"] == 2);
    assert_eq!(value(&lab, "it"), "10.60.0.0/16");
    assert_eq!(behind.run("history --json").json()["generations"].as_array().unwrap().len(), 2);
}

#[test]
fn files_that_come_to_use_a_fact_follow_it_even_if_that_changed_nothing_at_first() {
    let lab = site();
    lab.upload_facts("10.50.0.0/16");
    online(&lab, "cp-1", "", &map("it", "10.50.0.0/16")).bootstrap();
    let host = online(&lab, "cp-1", "", &map("it", "{{ cluster.pod_subnet }}"));
    host.bootstrap().says(&["site: generation 1"]);
    lab.upload_facts("10.60.0.0/16");
    host.bootstrap().says(&["because the cluster's facts have changed"]);
    assert_eq!(value(&lab, "it"), "10.60.0.0/16");
}

#[test]
fn files_whose_include_follows_a_fact_are_the_same_files_after_an_upgrade() {
    let lab = site();
    lab.upload_facts("10.50.0.0/16");
    let [old, new] = [("cp-1", "old"), ("cp-2", "new")].map(|(node, edition)| {
        let host = online(
            &lab,
            node,
            "",
            "{% include ('a.inc' if cluster.pod_subnet == '10.50.0.0/16' else 'b.inc') %}",
        );
        for name in ["a", "b"] {
            host.files.write(&format!("manifests/{name}.inc"), map("it", &format!("{edition}-{name}")));
        }
        host
    });
    old.bootstrap();
    new.files.write("conf.d/version.toml", "version = '2'");
    new.bootstrap();
    lab.upload_facts("10.60.0.0/16");
    old.bootstrap().says(&["outdated", "it was rendered for other facts"]);
    assert_eq!(value(&lab, "it"), "new-a");
    new.bootstrap().says(&["because the cluster's facts have changed"]);
    old.bootstrap().says(&["outdated"]).never_says("other facts");
    assert_eq!(value(&lab, "it"), "new-b");
}

#[test]
fn a_fact_that_kubeadm_has_not_set_fails_a_reload_and_blocks_a_start() {
    let lab = site();
    lab.upload_facts("");
    let host = online(&lab, "cp-1", "", &map("it", "old"));
    let mut agent = host.serve();
    host.files.write("manifests/it.yaml.j2", map("it", "{{ cluster.pod_subnet }}"));
    let cause = "manifests/it.yaml.j2:6: cluster.pod_subnet is undefined";
    agent.reload();
    agent.await_log(&format!("the old configuration stays in force: {cause}"));
    host.run("status").exits(0);
    agent.stop();
    host.run("plan").exits(2).says(&[cause]);
    host.run("run --once").exits(1).says(&[cause]);
    assert_eq!(value(&lab, "it"), "old");

    host.files.write("manifests/it.yaml.j2", map("it", "{{ cluster.pod_subnet | default('none') }}"));
    host.bootstrap();
    assert_eq!(value(&lab, "it"), "none");
}

#[test]
fn a_fault_that_may_be_the_samples_is_only_a_warning() {
    let host = offline("mtus: {10.50.0.0/16: big}", &map("it", "{{ mtus[cluster.pod_subnet] }}"));
    host.run("check").exits(0).says(&["Warning: with those samples, manifests/it.yaml.j2:6: "]);
}

#[test]
fn a_fact_is_never_rendered_a_second_time() {
    let lab = site();
    let data = json!({ "ClusterConfiguration": "networking: {dnsDomain: '{{ 6 * 7 }}'}" });
    lab.create(
        KUBEADM_CONFIG.rsplit_once('/').unwrap().0,
        json!({ "metadata": { "name": "kubeadm-config" }, "data": data }),
    );
    online(&lab, "cp-1", "domain: '{{ cluster.dns_domain }}'", &map("it", "x{{ domain }}")).bootstrap();
    assert_eq!(value(&lab, "it"), "x{{ 6 * 7 }}");
}
