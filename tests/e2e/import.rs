//! `nodestrap import`, and what its result does to a cluster.

use crate::configuration::as_saved;
use crate::lab::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/inventories");

fn import(name: &str) -> Finished {
    let mut host = Host::new("");
    host.args.push(format!("{FIXTURES}/{name}"));
    host.run("import").exits(0).never_says("hunter2")
}

fn import_text(name: &str, content: impl AsRef<[u8]>) -> Finished {
    let host = Host::new("");
    host.files.write(name, content);
    host.run(&format!("import {name}"))
}

/// Runs the one configuration on each of the control-plane nodes. Returns those that stay tainted.
fn deploy<'a>(lab: &Lab, imported: &Finished, control_plane: &[&'a str]) -> Vec<&'a str> {
    control_plane.iter().for_each(|name| lab.add_node(&format!("{name} marked")));
    for name in control_plane {
        lab.host(name, &imported.stdout).with_env("NODESTRAP_UNTAINT__SETTLE", "0s").bootstrap();
    }
    control_plane.iter().copied().filter(|name| !lab.taints(name).is_empty()).collect()
}

#[test]
fn infra_labels_on_unschedulable_masters_go_to_the_first_two_schedulable_hosts() {
    let notes = ["left off 198.51.100.1, 198.51.100.2", "take their place: app1, app2", "does not cordon"];
    let (lab, imported) = (Lab::borrow(), import("openshift.ini").says(&notes));
    lab.add_nodes(&["app1", "app2", "app3"]);
    assert_eq!(deploy(&lab, &imported, &["198.51.100.1", "198.51.100.2"]).len(), 2);
    assert_eq!(lab.matching("region=infra"), ["app1", "app2"]);
    assert_eq!(lab.matching("disk=ssd"), ["app1", "app2", "app3"]);
}

#[test]
fn a_single_machine_is_untainted_and_gets_nothing_more() {
    let (lab, imported) = (Lab::borrow(), import("homelab.ini"));
    assert_eq!(deploy(&lab, &imported, &["attic"]), [""; 0]);
    assert_eq!(lab.labels("attic").len(), 2);
}

#[test]
fn kubespray_untaints_only_control_plane_hosts_that_are_nodes_too() {
    let lab = Lab::borrow();
    let imported = import("spray").says(&["camera: owner in node_labels is a Jinja template"]);
    lab.add_nodes(&["till08", "till09", "camera-0"]);
    assert_eq!(deploy(&lab, &imported, &["head-1", "head-2"]), ["head-1"]);
    assert_eq!(lab.matching("site=shop"), ["till08", "till09"]);
    assert_eq!(lab.matching("lens=wide,!owner"), ["camera-0"]);
    assert_eq!((lab.taints("camera-0"), lab.matching(INFRA)), (vec!["video:NoSchedule".into()], vec![]));
}

#[test]
fn kubesprays_own_groups_and_a_folder_of_sources_bring_their_variables() {
    let host = Host::new("");
    host.files.write("site/1-hosts", "[kube-master]\na\n[kube-node]\na");
    host.files.write("site/more/2-vars", "[kube-node:vars]\nnode_taints=['t:NoSchedule']");
    host.files.write("site/credentials/key.creds", "hunter2 hunter2");
    host.files.write("site/group_vars/k8s_cluster/main.yml", "node_labels: {site: shop}");
    host.run("import site").exits(0).says(&["[untaint]\nnames = [\"a\"]", "site = \"shop\"", "t:NoSchedule"]);
    host.run("import --list site").exits(0).never_says("shop");
}

#[test]
fn what_it_takes_for_granted_or_cannot_carry_over_is_named() {
    let untaints = |name: &str| format!("[untaint]\nnames = [\"{name}\"]");
    const ALL: &str = "[untaint]\nenabled = true";
    let infra = "openshift_node_labels=\"{'region': 'infra'}\"";
    let edits = "[{'name': 'g', 'edits': [{'key': 'kubeletArguments.register-with-taints'}]}]";
    for (inventory, told) in [
        ("a\nb kubernetes_role=node", &[ALL, "a: with no kubernetes_role"][..]),
        (
            "a\nb kubernetes_role=master node_labels=x=y",
            &["left out: a", "b: node_labels means nothing to geerlingguy"],
        ),
        (
            "[kube_control_plane]\na\n[kube_node]\nb kubernetes_role=node",
            &["for Kubespray", "[untaint]\nenabled = false"],
        ),
        (
            &format!(
                "[nodes]\na {infra} openshift_node_group_name=node-config-compute\nb openshift_node_group_name=node-config-infra"
            ),
            &["/infra\" = \"true\" }\nnames = [\"b\"]"],
        ),
        ("[kube_control_plane]\na kubernetes_role=master", &[ALL, "for geerlingguy"]),
        (
            &format!("[masters]\na\n[nodes]\na {infra} openshift_schedulable='{{{{ x }}}}'\nb"),
            &["is a Jinja template", "[untaint]\nenabled = false", "\"infra\" }\nnames = [\"a\"]"],
        ),
        ("[new_masters]\na\n[new_nodes]\na openshift_schedulable=true", &[&untaints("a")]),
        ("[nodes]\na openshift_router_selector=zone=dmz", &["openshift_router_selector is not carried"]),
        (
            &format!("[nodes]\na openshift_node_group_name=g openshift_node_groups=\"{edits}\""),
            &["through edits"],
        ),
        (
            "[kube_node]\na kubelet_config_extra_args=\"{'registerWithTaints': [], 'token': 'hunter2'}\"",
            &["a: kubelet_config_extra_args sets labels or taints"],
        ),
        ("kube_node: {hosts: {a: }, description: hunter2}", &["group kube_node: a key other than"]),
    ] {
        let host = Host::new("");
        host.files.write("hosts", inventory);
        host.run("import hosts").exits(0).says(told).never_says("hunter2");
        host.run("import --list hosts").exits(0).never_says("hunter2");
    }
}

#[test]
fn inventories_as_people_save_them_give_the_clean_result() {
    for (name, fixture) in
        [("hosts", "openshift.ini"), ("hosts", "spray/inventory.yml"), ("hosts.yml", "spray/inventory.yml")]
    {
        let text = std::fs::read_to_string(format!("{FIXTURES}/{fixture}")).unwrap();
        let clean = import_text(name, &text).exits(0).stdout;
        for saved in as_saved(&text) {
            assert_eq!(import_text(name, saved).exits(0).stdout, clean);
        }
    }
    let allowing =
        |word: &str| import_text("hosts", format!("a kubernetes_allow_pods_on_master={word}")).exits(0);
    for word in ["True", "true", "YES", "on", "1", "'yes'"] {
        allowing(word).says(&["[untaint]\nenabled = true"]);
    }
    for word in ["False", "no", "OFF", "0"] {
        allowing(word).never_says("enabled = true").never_says("untaint rests");
    }
    allowing("'{{x}}'").never_says("enabled = true").says(&["is a Jinja template"]);
}

#[test]
fn bad_and_oversized_inventories_are_refused_with_the_cause() {
    let bomb: String = (1..40).map(|n| format!("k{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    let chain: String = (0..200).map(|n| format!("[g{n}:children]\ng{}\n", n + 1)).collect();
    for (name, text, cause) in [
        (
            "hosts",
            "[nodes]\nnode[0:999999999]",
            "hosts:2: bad host range [0:999999999]: it gives more than the limit",
        ),
        (
            "hosts",
            "[a:children]\nb\n[b:children]\na",
            "hosts:4: these groups contain each other in a cycle: a, b",
        ),
        ("hosts", "[nodes]\na password='hunter2", "hosts:2: a quote is not closed"),
        ("hosts", "[nodes:vars]\na=b", "hosts:1: there is no section [nodes]"),
        ("hosts", "[nodes:children]\npassword=hunter2", "hosts:2: expected the name of one group"),
        ("hosts", "[web]\na", "no host is set up for Kubespray"),
        ("hosts", &format!("{chain}[g200]"), "limit of 100 levels"),
        ("hosts", &"#".repeat(17 << 20), "limit of 16 MiB"),
        ("hosts", "#!/bin/sh\ntouch ran", "ansible-inventory -i FILE --list"),
        ("hosts.yml", &format!("k0: &a0 x\n{bomb}"), "aliases expand past the limit"),
        ("hosts.yml", &"{a: ".repeat(50_000), "limit"),
        ("hosts.yml", "all:\n  hosts:\n\ta: hunter2", "hosts.yml:3: not valid YAML"),
    ] {
        assert_eq!(import_text(name, text).exits(2).says(&[cause]).never_says("hunter2").stdout, "");
    }
}
