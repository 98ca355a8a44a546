//! What a reload and a new fact keep, and what they must not.

use serde_json::json;

use crate::lab::*;

const CONFIG: &str = "untaint.settle = '0s'\n[apply.all]\npath = 'all.yaml.j2'\ntemplate = true";

fn write_map(host: &Host, value: &str) {
    let map = format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: m}}, data: {{a: '{value}'}} }}");
    host.files.write("all.yaml.j2", map);
}

fn await_map(lab: &Lab, value: &str) {
    until(value, || lab.call("GET", &format!("{CONFIGMAPS}/m"), &json!(null)).1["data"]["a"] == value);
}

/// The paths of the probes and lists that come between the request with this number and the next write of the ConfigMap.
fn lists_before_write(proxy: &Proxy, first: usize) -> Vec<String> {
    let is_the_write = |seen: &Seen| seen.is_write() && seen.path.contains("/configmaps/m?");
    let before = proxy.seen().into_iter().skip(first).take_while(|seen| !is_the_write(seen));
    let lists = before.filter(|seen| seen.path == "/readyz" || seen.path.contains("limit=200"));
    lists.map(|seen| seen.path.split('?').next().unwrap().to_owned()).collect()
}

#[test]
fn a_reload_and_a_new_fact_keep_the_connection_and_the_watches() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    lab.upload_facts("10.1.0.0/16");
    let proxy = Proxy::start(&lab, |_| Fault::None);
    let host = lab.host("cp-1", CONFIG).using(&proxy.kubeconfig);
    write_map(&host, "{{ cluster.pod_subnet }}");
    let mut agent = host.serve();
    assert!(lists_before_write(&proxy, 0).len() >= 4);

    write_map(&host, "new {{ cluster.pod_subnet }}");
    let first = proxy.seen().len();
    agent.reload();
    agent.await_ready();
    await_map(&lab, "new 10.1.0.0/16");
    assert_eq!(lists_before_write(&proxy, first), [""; 0]);

    let first = proxy.seen().len();
    lab.upload_facts("10.2.0.0/16");
    await_map(&lab, "new 10.2.0.0/16");
    assert_eq!(lists_before_write(&proxy, first), [""; 0]);

    // The watches that were kept still wake the new graph's steps.
    lab.delete(&format!("{CONFIGMAPS}/m"));
    await_map(&lab, "new 10.2.0.0/16");
    lab.label("cp-1", INFRA, None);
    until("the label", || lab.matching(INFRA) == ["cp-1"]);
}

#[test]
fn a_reload_that_names_another_kubeconfig_or_node_goes_there() {
    let labs = [Lab::borrow(), Lab::borrow()];
    let config = |lab: &Lab, node: &str| {
        format!("kubeconfig = {:?}\nnode_name = '{node}'\n{QUICK}", lab.file("admin.conf"))
    };
    labs.iter().for_each(|lab| lab.add_nodes(&["cp-1 marked", "cp-2 marked"]));
    let host = Host::new(&config(&labs[0], "cp-1"));
    let mut agent = host.serve();
    for (lab, node) in [(&labs[1], "cp-1"), (&labs[1], "cp-2")] {
        assert_eq!(lab.taints(node).len(), 1);
        host.configure(config(lab, node));
        agent.reload();
        until("the condition", || lab.verdict(node)["status"] == "True");
        assert_eq!(lab.taints(node).len(), 0);
    }
    assert_eq!(labs[0].taints("cp-2").len(), 1);
}

#[test]
fn a_reload_renders_with_facts_that_its_watch_has_not_shown() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    lab.upload_facts("10.1.0.0/16");
    let is_of_facts = |seen: &Seen| seen.is_watch() && seen.path.contains("kubeadm-config");
    let proxy = Proxy::start(&lab, move |seen| if is_of_facts(seen) { Fault::Hang } else { Fault::None });
    let host = lab.host("cp-1", CONFIG).using(&proxy.kubeconfig);
    write_map(&host, "{{ cluster.pod_subnet }}");
    let mut agent = host.serve();
    lab.upload_facts("10.2.0.0/16");
    agent.reload();
    agent.await_ready();
    assert_eq!(lab.get(&format!("{CONFIGMAPS}/m"))["data"]["a"], "10.2.0.0/16");
}

#[test]
fn a_reload_rolls_back_even_if_the_watch_has_not_shown_the_upgrade() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let is_of_records = |seen: &Seen| seen.is_watch() && seen.path.starts_with(RECORDS);
    let proxy = Proxy::start(&lab, move |seen| if is_of_records(seen) { Fault::Hang } else { Fault::None });
    let host = lab.host("cp-1", CONFIG).using(&proxy.kubeconfig);
    write_map(&host, "1");
    let mut agent = host.serve();
    // The wait keeps the upgrade from ready, before which everything would be listed again.
    for (value, wait) in [("2", "\n[wait.never]\nresource = 'daemonset/never'"), ("1", "")] {
        host.configure(format!("{CONFIG}{wait}"));
        write_map(&host, value);
        agent.reload();
        await_map(&lab, value);
    }
    agent.await_ready();
}
