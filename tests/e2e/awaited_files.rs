//! `wait_for_files`: configuration that arrives during the boot.

use std::io::Write;

use crate::lab::*;

const CONFIG: &str = "
    wait_for_files = ['site.yaml', 'conf.d/site.toml']
    vars_files = ['site.yaml']
    untaint.settle = '0s'
    apply.site = { path = 'site.yaml.j2', template = true }";

fn machine(lab: &Lab, data: &str) -> Host {
    lab.add_node("cp-1 marked");
    let host = lab.host("cp-1", CONFIG);
    host.files.write(
        "site.yaml.j2",
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: site\ndata:\n  a: {data}\n"),
    );
    host
}

#[test]
fn only_the_condition_is_written_until_the_files_are_there_and_whole() {
    let lab = Lab::borrow();
    let host = machine(&lab, "{{ site }}");
    let mut agent = host.start("run");
    assert_eq!(host.await_code("files", "file-awaited"), "site.yaml does not exist yet");
    host.run("check").exits(2).says(&["site.yaml: it does not exist yet"]);

    until("the condition", || lab.verdict("cp-1")["message"] == "files: site.yaml does not exist yet");
    let laptop = Host::new("");
    let site = lab.file("admin.conf").display().to_string();
    laptop.run(&format!("fleet {site}")).exits(1).says(&["waiting", "files  site.yaml does not exist yet"]);
    laptop.run(&format!("explain {site}")).exits(1).says(&["agent-awaits-files: node/cp-1"]);

    host.files.write("site.yaml", "\n");
    host.files.write("conf.d/site.toml", "[nodes.site]\nlabels = 'si");
    agent.await_status("does not load yet: conf.d/site.toml:2: ");
    host.files.write("conf.d/site.toml", "[nodes.site]\nlabels = 'site=lyon'");
    agent.await_status("does not load yet: site.yaml.j2:6: site is undefined");
    until("the new cause", || lab.verdict("cp-1")["message"].as_str().unwrap().contains("site is undefined"));
    assert!(lab.writes().iter().all(|write| write.contains("/nodes/cp-1/status")));

    host.files.write("site.yaml", "site: lyon");
    agent.await_ready();
    assert_eq!(lab.get(&format!("{CONFIGMAPS}/site"))["data"]["a"], "lyon");
    assert_eq!(lab.labels("cp-1")["site"], "lyon");
}

#[test]
fn a_gap_that_shows_only_with_the_clusters_facts_is_waited_out_too() {
    let lab = Lab::borrow();
    let host = machine(&lab, "{{ cluster.dns_domain }}/{{ site if '50' in cluster.pod_subnet else 'x' }}");
    lab.upload_facts("10.50.0.0/16");
    host.files.write("site.yaml", "\n");
    host.files.write("conf.d/site.toml", "\n");
    let mut agent = host.start("run --once");
    agent.await_status(
        "facts waiting: the configuration does not load yet: site.yaml.j2:6: site is undefined",
    );
    host.files.write("site.yaml", "site: lyon");
    agent.finish().exits(0);
    assert_eq!(lab.get(&format!("{CONFIGMAPS}/site"))["data"]["a"], "cluster.local/lyon");
}

#[test]
fn a_time_limit_names_the_file() {
    Host::new(CONFIG)
        .run("run --once --timeout 500ms --kubeconfig none")
        .exits(1)
        .says(&["not ready after 500ms", "site.yaml does not exist yet"]);
}

#[test]
fn a_worker_that_never_gets_the_files_still_finds_out_that_it_is_one() {
    let host = Host::new(CONFIG);
    let mut agent = host.start("run --kubeconfig kubernetes/admin.conf");
    agent.await_status("site.yaml does not exist yet");
    host.files.write("kubernetes/kubelet.conf", "joined");
    agent.finish().exits(1).says(&["this is no control-plane node"]);
}

#[test]
fn a_file_in_an_awaited_folder_is_read_only_once_it_has_stopped_growing() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let host = lab.host("cp-1", &format!("wait_for_files = ['all']\n{QUICK}[apply.all]\npath = 'all'"));
    let mut file = std::fs::File::options().append(true).open(host.files.write("all/maps.json", "")).unwrap();
    let mut add =
        |number| file.write_all(format!("{}\n", configmap(&format!("m{number}"))).as_bytes()).unwrap();
    add(0);
    let (mut agent, mut count) = (host.start("run --once"), 1);
    // Appending leaves the folder as it is, so that is soon quiet.
    until("the growing file to be noticed, or the end", || {
        add(count);
        count += 1;
        agent.log().contains("all/maps.json is still being written") || !agent.is_running()
    });
    agent.finish().exits(0);
    assert_eq!(lab.list(CONFIGMAPS).len(), count);
}
