//! What `import` grants, drops and cannot know, it says.

use serde_json::{Value, json};

use crate::lab::*;

fn with_inventory(inventory: &str) -> Host {
    let host = Host::new("");
    host.files.write("hosts", inventory);
    host
}

/// The configuration, and the notes.
fn import(inventory: &str, flags: &str) -> (Value, String) {
    let imported = with_inventory(inventory).run(&format!("import hosts {flags}")).exits(0);
    (toml::from_str(&imported.stdout).unwrap(), imported.stderr)
}

#[test]
fn the_role_that_untaints_all_nodes_needs_no_names() {
    let lab = Lab::borrow();
    lab.add_node("ctl1.lab.example marked");
    let imported = with_inventory("ctl1 kubernetes_role=control_plane").run("import hosts").exits(0);
    lab.host("ctl1.lab.example", &imported.stdout).with_env("NODESTRAP_UNTAINT__SETTLE", "0s").bootstrap();
    assert_eq!(lab.taints("ctl1.lab.example"), [""; 0]);

    let (config, _) = import("a kubernetes_role=master\nb kubernetes_allow_pods_on_master=no", "");
    assert_eq!(config["untaint"], json!({ "names": ["a"] }));
    let (config, notes) = import("a kubernetes_role=master\nb", "");
    assert_eq!(config["untaint"], json!({ "names": ["a"] }));
    assert_has(&notes, &["are left out: b"]);
}

#[test]
fn a_listed_name_that_resembles_a_node_is_named_by_each_step() {
    let lab = Lab::borrow();
    lab.add_nodes(&["ctl1.lab.example marked", "w1", "w2", "192.0.2.1"]);
    let config = "untaint.names = ['ctl1']\ninfra.names = ['w1', 'w2.lab.example']\n\
        nodes.a = { names = ['w1.lab.example', 'w3', '192.0.2.2'], labels = 'a=b' }";
    lab.host("ctl1.lab.example", config).bootstrap().never_says("192.0.2.1").says(&[
        "untaint: not in untaint.names; no node is named ctl1: is ctl1.lab.example meant?",
        "is on w1; no node is named w2.lab.example: is w2 meant?",
        "w3; no node is named w1.lab.example: is w1 meant?\n",
    ]);
    let waiting = lab
        .host("ctl1.lab.example", "untaint.enabled = false\ninfra = { names = ['w2.lab'], labels = 'c=d' }");
    waiting.run("plan").says(&["w2.lab has not joined (is w2 meant?)"]);

    lab.add_node("ctl1 marked");
    lab.host("ctl1.lab.example", config).bootstrap().never_says("named ctl1");
}

#[test]
fn an_untaint_that_rests_on_a_default_says_so() {
    for inventory in
        ["a kubernetes_role=master", "[masters]\na\n[nodes]\na openshift_node_group_name=node-config-master"]
    {
        assert_has(&import(inventory, "").1, &["a: the untaint rests on the", "-e"]);
    }
    assert_eq!(import("a kubernetes_role=master kubernetes_allow_pods_on_master=true", "").1, "");
    let (config, notes) =
        import("a kubernetes_allow_pods_on_control_plane=true kubernetes_allow_pods_on_master=false", "");
    assert!(config["untaint"]["enabled"] == false && notes.contains("disagree"), "{notes}");
}

#[test]
fn extra_variables_win_over_the_inventory_and_a_later_one_over_an_earlier() {
    const ALLOW: &str = "kubernetes_allow_pods_on_master";
    let untaints = |arguments: &[&str]| {
        let mut host = with_inventory(&format!("a kubernetes_role=master {ALLOW}=true"));
        host.files.write("host_vars/a", format!("{ALLOW}: true"));
        host.files.write("vars/main.yml", format!("\u{feff}password: hunter2\r\n{ALLOW}: No\r\n"));
        host.args = arguments.iter().flat_map(|argument| ["-e".into(), argument.to_string()]).collect();
        host.run("import hosts").exits(0).never_says("hunter2").stdout.contains("[untaint]\nenabled = true")
    };
    assert!(untaints(&[]) && untaints(&["@vars/main.yml", &format!("{ALLOW}=yes")]));
    for argument in
        ["@vars/main.yml", &format!("a='b #c' d=e#f {ALLOW}=false"), &format!("{{\"{ALLOW}\": false}}")]
    {
        assert!(!untaints(&[argument]), "{argument}");
    }

    let host = with_inventory("a kubernetes_role=master");
    host.files.write("vault.yml", "$ANSIBLE_VAULT;1.1;AES256\n00");
    for (argument, cause) in [
        ("hunter2", "-e number 1: write KEY=VALUE, @FILE or JSON"),
        ("a='hunter2", "a quote or a template is not closed"),
        ("{a:[hunter2", "not valid YAML"),
        ("[hunter2]", "expected a map"),
        ("@absent.yml", "absent.yml: No such file"),
        ("@vault.yml", "vault.yml: it is encrypted"),
    ] {
        host.run(&format!("import hosts -e {argument}")).exits(2).says(&[cause]).never_says("hunter2");
    }
}

#[test]
fn a_role_that_cannot_be_interpreted_is_named() {
    let (config, notes) =
        import("a kubernetes_role=master\u{a0}ansible_user=ada\nb kubernetes_role=worker", "");
    assert_has(
        &notes,
        &["hosts:1 has a no-break space", "a: kubernetes_role is", "b: kubernetes_role is \"worker\""],
    );
    assert_eq!(config["untaint"]["enabled"], false);
    let hidden = with_inventory("a kubernetes_role=master\u{a0}ansible_password=hunter2");
    hidden.run("import hosts").exits(0).never_says("hunter2");
    // At the end of a line Ansible strips it.
    assert_eq!(import("a kubernetes_role=master\u{a0}", "").0["untaint"]["enabled"], true);
}

#[test]
fn kubesprays_gpu_nodes_and_route_reflectors_get_its_label_and_taints() {
    let inventory =
        "[kube_node]\ngpu\nplain\nboth\n[calico-rr]\nrr\nboth\n[all:vars]\nnvidia_gpu_nodes=['gpu']";
    let (config, notes) = import(inventory, "-e nvidia_accelerator_enabled=true");
    let gpu = json!({ "names": ["gpu"], "labels": { "nvidia.com/gpu": "true" }, "taints": ["nvidia.com/gpu:NoSchedule"] });
    let reflector = json!({ "names": ["rr"], "taints": ["node-role.kubernetes.io/calico-rr:NoSchedule"] });
    assert_eq!(config["nodes"], json!({ "gpu": gpu, "rr": reflector }));
    assert_has(&notes, &["both, rr: the label i-am-a-route-reflector is set with calicoctl"]);
    assert_eq!(import(inventory, "").0["nodes"], json!({ "rr": reflector }));

    let templated = "[kube_node]\na\n[all:vars]\nnvidia_accelerator_enabled=yes\nnvidia_gpu_nodes={{ groups.gpu }}\nkube_network_plugin=kube-ovn";
    assert_has(&import(templated, "").1, &["nvidia_gpu_nodes is no plain list", "kube-ovn/role=master"]);
}

#[test]
fn a_host_that_is_only_in_kubesprays_outer_group_is_named() {
    let (_, notes) = import("[kube_node]\na\n[k8s_cluster]\nb node_labels=\"{'c': 'd'}\"\n[etcd]\ne", "");
    assert_has(&notes, &["note: b: left out"]);
}

#[test]
fn taints_as_text_are_named_and_not_added_as_kubespray_ignores_them() {
    let (config, notes) = import("[kube_node]\na node_taints=\"dedicated=db:NoExecute\"", "");
    assert_eq!(config["nodes"], Value::Null);
    assert_has(&notes, &["a: node_taints is no list, so Kubespray ignores it"]);
}

#[test]
fn an_openshift_host_whose_node_name_is_not_given_is_named() {
    let (_, notes) = import("[nodes]\nlocalhost\n192.0.2.1\nc openshift_hostname=c.example", "");
    assert_has(&notes, &["note: localhost, 192.0.2.1: the inventory does not give the Node's name"]);
}

#[test]
fn openshifts_own_labels_are_carried_over() {
    const COMPUTE: &str = "node-role.kubernetes.io/compute";
    let crio = "[nodes]\na openshift_node_group_name=node-config-compute-crio";
    assert_eq!(import(crio, "").0["nodes"]["a"]["labels"], json!({ COMPUTE: "true", "runtime": "cri-o" }));
    let renamed = import(crio, "-e openshift_crio_docker_gc_node_selector=engine=crio").0;
    assert_eq!(renamed["nodes"]["a"]["labels"], json!({ COMPUTE: "true", "engine": "crio" }));

    let cluster = "[masters]\nm\n[nodes]\nm\ni openshift_node_labels=\"{'region': 'infra'}\"\na\nb";
    for release in ["openshift_release=v3.9", "openshift_image_tag=v3.9.14", "openshift_pkg_version=-3.9.0"] {
        let rules = import(cluster, &format!("-e {release}")).0["nodes"].take();
        assert_eq!(rules, json!({ "a": { "names": ["a", "b"], "labels": { COMPUTE: "true" } } }));
    }
    assert_eq!(import(cluster, "-e openshift_release=3.7").0["nodes"], Value::Null);
    assert_has(&import(cluster, "").1, &["note: a, b: release 3.9 would also set", COMPUTE]);
    let alone = import("[masters]\nm\n[nodes]\nm", "-e openshift_release=3.9").0;
    assert_eq!(alone["nodes"]["m"]["labels"][COMPUTE], "true");
}

#[test]
fn what_it_prints_for_thousands_of_hosts_loads() {
    let host = with_inventory(&sized::inventory(8000));
    let config = host.run("import hosts").exits(0).stdout;
    assert!(config.len() > 1 << 20);
    host.configure(config);
    host.run("check").exits(0).says(&["nodes.node-7999-rack-example-com"]);
}
