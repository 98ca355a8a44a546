//! Patches with `key`, which edit a text.

use serde_json::json;

use super::*;

const SYSTEM_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
const TEXT: &str = "errors\nforward . /etc/resolv.conf {\ncache 30\nloop\n";

fn edit(name: &str, regexp: &str, replace: &str) -> String {
    format!("[patch.{name}]\nresource = 'cm/it'\nkey = 'a'\nregexp = '{regexp}'\nreplace = '{replace}'\n")
}

fn site_with_text() -> Loan {
    let lab = site().without_health();
    lab.patch(IT, json!({ "data": { "a": TEXT } }));
    lab
}

#[test]
fn after_kubeadm_has_migrated_the_corefile_it_has_the_edit_and_the_migration() {
    let lab = Lab::borrow().without_health();
    lab.add_node("cp-1 marked");
    lab.kubeadm("addon coredns", "10.50.0.0/16");
    let path = format!("{SYSTEM_MAPS}/coredns");
    let corefile = || lab.get(&path)["data"]["Corefile"].as_str().unwrap().to_owned();
    let old = ".:53 {\n    errors\n    health\n    kubernetes cluster.local in-addr.arpa ip6.arpa {\n        pods insecure\n        upstream\n    }\n    forward . /etc/resolv.conf\n    cache 30\n    loop\n}\n";
    lab.patch(&path, json!({ "data": { "Corefile": old } }));
    lab.kubectl(&[
        "-n",
        "kube-system",
        "set",
        "image",
        "deploy/coredns",
        "coredns=coredns.example/coredns:1.6.7",
    ]);
    let edits = [edit("forward", "/etc/resolv.conf", "192.0.2.53"), edit("loop", r"^ *loop\n", "")].concat();
    let edits = edits.replace(
        "'cm/it'\nkey = 'a'",
        "'cm/coredns'\nnamespace = 'kube-system'\nkey = 'Corefile'\nrestart = ['deploy/coredns']",
    );
    let host = lab.host("cp-1", &format!("{QUICK}{edits}"));
    host.run("plan").exits(0).says(&["~ data.Corefile:\n      -    8:     forward . /etc/resolv.conf\n      +    8:     forward . 192.0.2.53\n"]);
    let mut agent = host.serve();
    assert_eq!(corefile(), old.replace("/etc/resolv.conf", "192.0.2.53").replace("    loop\n", ""));

    lab.kubeadm("addon coredns", "10.50.0.0/16");
    agent.stop();
    host.bootstrap();
    let migrated = corefile();
    assert_has(&migrated, &["forward . 192.0.2.53 {", "max_concurrent 1000"]);
    assert!(!migrated.contains("upstream") && !migrated.contains("loop"), "{migrated}");

    // kubeadm replaces a Corefile that it takes for its default.
    lab.delete(&path);
    lab.kubeadm("addon coredns", "10.50.0.0/16");
    let default = corefile();
    host.bootstrap();
    assert_eq!(corefile(), default.replace("/etc/resolv.conf", "192.0.2.53").replace("    loop\n", ""));
}

#[test]
fn a_field_of_kube_proxys_configuration_is_set_again_after_kubeadm_and_the_rest_stays() {
    let lab = Lab::borrow().without_health();
    lab.add_node("cp-1 marked");
    lab.kubeadm("addon kube-proxy", "10.50.0.0/16");
    let settings =
        || lab.get(&format!("{SYSTEM_MAPS}/kube-proxy"))["data"]["config.conf"].as_str().unwrap().to_owned();
    let expected = settings().replace("strictARP: false", "strictARP: true");
    let more = "namespace = 'kube-system'\nkey = 'config.conf'\nrestart = ['ds/kube-proxy']";
    let mut agent =
        lab.host("cp-1", &config("cm/kube-proxy", &json!({ "ipvs": { "strictARP": true } }), more)).serve();
    assert_eq!((settings(), lab.generation(&format!("{DAEMONSETS}/kube-proxy"))), (expected.clone(), 2));

    lab.kubeadm("addon kube-proxy", "10.60.0.0/16");
    agent.await_status("must stay in place for");
    agent.await_ready();
    assert_eq!(settings(), expected.replace("10.50.", "10.60."));
}

#[test]
fn with_proxy_disabled_an_upgrade_does_not_make_kube_proxy_again() {
    let lab = Lab::borrow();
    // kubeadm takes this machine for the node, and asks the API server's pod for its address.
    let name = nix::unistd::gethostname().unwrap().to_string_lossy().to_lowercase();
    lab.add_node(&name);
    lab.annotate(&name, "kubeadm.alpha.kubernetes.io/cri-socket", Some("unix:///nowhere"));
    let metadata = json!({
        "name": format!("kube-apiserver-{name}"), "labels": { "component": "kube-apiserver", "tier": "control-plane" },
        "annotations": { "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint": "192.0.2.1:6443" },
    });
    lab.create(
        "/api/v1/namespaces/kube-system/pods",
        json!({ "metadata": metadata, "spec": { "nodeName": name, "containers": [{ "name": "kube-apiserver", "image": "none" }], "automountServiceAccountToken": false } }),
    );
    let kubelet = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration";
    lab.create(
        SYSTEM_MAPS,
        json!({ "metadata": { "name": "kubelet-config" }, "data": { "kubelet": kubelet } }),
    );
    lab.kubeadm("addon kube-proxy", "10.50.0.0/16");
    lab.delete(&format!("{DAEMONSETS}/kube-proxy"));
    let files = Sandbox::new();
    let upgrade =
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: UpgradeConfiguration\napply: {kubernetesVersion: v1.34.3}";
    let upgrade = files.write("upgrade.yaml", upgrade);
    for disabled in [true, false] {
        lab.kubeadm_with("upload-config kubeadm", &json!({ "proxy": { "disabled": disabled } }));
        lab.shell(&format!(
            "kubeadm upgrade apply phase addon kube-proxy --kubeconfig $KUBECONFIG --config {}",
            upgrade.display()
        ));
        assert_eq!(lab.exists(&format!("{DAEMONSETS}/kube-proxy")), !disabled);
    }
    assert_has(include_str!("../../../docs/patches.md"), &["proxy: {disabled: true}"]);
}

#[test]
fn an_edit_that_does_not_fit_or_does_not_settle_blocks_and_writes_nothing() {
    let lab = site_with_text();
    for (keys, code, cause) in [
        (edit("it", "cahce 30", "cache 60"), "edit-unfit", "the regexp matches nothing under a"),
        (edit("it", r"^lopo\n", ""), "edit-unfit", "the regexp matches nothing under a"),
        (edit("it", "missing", "resolv"), "edit-unfit", "the regexp matches nothing under a"),
        (edit("it", "solv", "mote"), "edit-unfit", "could not detect that the edit has been made"),
        (edit("it", "(errors)", r"\1 log"), "edit-unstable", "would change the text again each time"),
        (edit("it", "errors", "log").replace("'a'", "'A'"), "edit-unfit", "it has no key A"),
        (
            "[patch.it]\nresource = 'cm/it'\nkey = 'a'\npatch.b = 1".into(),
            "edit-unfit",
            "use regexp and replace",
        ),
    ] {
        let host = lab.host("cp-1", &format!("{QUICK}{keys}"));
        host.run("run --once").exits(1).says(&[cause]);
        host.run("plan --json").exits(1).says(&[code]);
    }
    assert_eq!(lab.object_writes(), [""; 0]);
    // A playbook has made this edit already.
    lab.host("cp-1", &format!("{QUICK}{}", edit("it", "cache 10", "cache 30"))).bootstrap();
}

#[test]
fn a_bad_edit_is_refused_offline() {
    let merge =
        |name: &str, value: u8| format!("[patch.{name}]\nresource = 'cm/it'\nkey = 'a'\npatch.b = {value}\n");
    for (keys, cause) in [
        (edit("it", "cache 30", "cache 300"), "config.toml:4: the edit of a would change the text again"),
        (edit("it", "(", ""), "config.toml:4: the pattern is not valid"),
        (edit("it", "a", r"\1"), "the pattern has no such group"),
        (edit("it", "a", "b").replace("replace = 'b'", ""), "needs both regexp and replace"),
        (edit("it", "a", "b").replace("key = 'a'", ""), "needs the key"),
        (edit("it", "a", "b").replace("cm/", "deploy/"), "only for a ConfigMap or a Secret"),
        (edit("it", "a", "{{ b }}"), "needs template = true"),
        (
            edit("one", r"cache \d+", "cache 60") + &edit("two", r"cache \d+", "cache 90"),
            "set the same field differently",
        ),
        (merge("one", 1) + &merge("two", 2), "set the same field differently"),
        (
            edit("it", "a", "b") + "[patch.whole]\nresource = 'cm/it'\npatch.data.a = 'a'",
            "set the same field differently",
        ),
    ] {
        Host::new(&keys).run("check").exits(2).says(&[cause]);
    }
}

#[test]
fn edits_of_one_text_by_two_agents_all_hold_even_when_their_steps_are_renamed() {
    let lab = site_with_text();
    let edits = |prefix: &str| {
        let edits = [("/etc/resolv.conf", "192.0.2.1"), (r"^loop\n", ""), (r"cache \d+", "cache 60")]
            .into_iter()
            .enumerate();
        QUICK.to_owned()
            + &String::from_iter(
                edits.map(|(at, (regexp, replace))| edit(&format!("{prefix}{at}"), regexp, replace)),
            )
    };
    let agents = ["cp-1", "cp-2"].map(|node| lab.host(node, &edits("a")).start("run --once"));
    agents.into_iter().for_each(|mut agent| drop(agent.finish().exits(0).never_says("orphan")));
    assert_eq!(value(&lab), "errors\nforward . 192.0.2.1 {\ncache 60\n");
    lab.clear_audit();
    let host = lab.host("cp-1", &edits("b"));
    host.bootstrap();
    host.run("plan --exit-code").exits(0);
    assert_eq!(lab.object_writes(), [""; 0]);
}

#[test]
fn an_edit_of_a_secret_shows_no_text() {
    let lab = site().without_health();
    let secret = json!({ "metadata": { "name": "it" }, "stringData": { "a": "{\n  \"password\": \"hunter2\",\n  \"port\": 1\n}" } });
    lab.create(SECRETS, secret);
    let host = lab.host("cp-1", &config("secret/it", &json!({ "port": 2, "token": "hunter3" }), "key = 'a'"));
    for command in ["plan", "render patch.it", "run --once -v"] {
        host.run(command).exits(0).never_says("hunter").never_says("aHVudGVy");
    }
    let text = lab.kubectl(&["get", "secret/it", "-o", "go-template={{ .data.a | base64decode }}"]);
    assert_eq!(text, "{\n  \"password\": \"hunter2\",\n  \"port\": 2,\n  \"token\": \"hunter3\"\n}");
}

#[test]
fn an_edit_is_folded_into_a_manifest_or_a_chart_and_follows_its_new_text() {
    for (step, file) in [
        ("[apply.own]\npath = 'own.yaml'\n", "own.yaml"),
        ("[helm.own]\nchart = 'chart'\n", "chart/templates/own.yaml"),
    ] {
        let lab = site().without_health();
        lab.delete(IT);
        let edits = edit("loop", r"^loop\n", "") + &edit("cache", "30", "60") + "restart = ['deploy/web']\n";
        let host = lab.host("cp-1", &format!("{QUICK}{step}{edits}")).with_env("PATH", HELM_4.folder());
        host.files.write("chart/Chart.yaml", "apiVersion: v2\nname: chart\nversion: 1.0.0");
        let write = |text: &str| {
            host.files.write(
                file,
                format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: it\ndata:\n  a: {text:?}\n"),
            )
        };
        write(TEXT);
        host.bootstrap();
        assert_eq!(
            (value(&lab), lab.generation(WEB)),
            (json!("errors\nforward . /etc/resolv.conf {\ncache 60\n"), 1)
        );
        host.run("plan --exit-code").exits(0);

        write("cache 30\nloop\nready\n");
        host.bootstrap();
        assert_eq!((value(&lab), lab.generation(WEB)), (json!("cache 60\nready\n"), 2));

        write("cache 30\n");
        host.run("check").exits(2).says(&["the regexp matches nothing under a"]);
        assert_ne!(host.run("run --once").says(&["the regexp matches nothing under a"]).code, Some(0));
        assert_eq!(value(&lab), "cache 60\nready\n");
    }
}

#[test]
fn folded_edits_that_depend_on_their_order_are_refused() {
    for step in ["apply.own.path = 'chart/templates/own.yaml'", "helm.own.chart = 'chart'"] {
        let edits = edit("a", "^(two|one) y$", r"\1 z") + &edit("b", "x$", "y");
        let host = Host::new(&format!("{step}\n{edits}")).with_env("PATH", HELM_4.folder());
        host.files.write("chart/Chart.yaml", "apiVersion: v2\nname: chart\nversion: 1.0.0");
        host.files.write(
            "chart/templates/own.yaml",
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: it}\ndata: {a: \"one x\\ntwo y\"}",
        );
        host.run("check").exits(2).says(&["one edit of a changes what another matches"]);
    }
}

#[test]
fn another_agent_finishes_a_deletion_whose_agent_was_killed_at_its_write() {
    for lands in [false, true] {
        let lab = site_with_text();
        let latch = Latch::default();
        let is_the_edit = |seen: &Seen| seen.is_write() && seen.path.starts_with(IT);
        let fault = if lands { Fault::HoldReply(latch.clone()) } else { Fault::Hang };
        let proxy =
            Proxy::start(&lab, move |seen| if is_the_edit(seen) { fault.clone() } else { Fault::None });
        let config = format!("{QUICK}{}restart = ['deploy/web']", edit("it", r"^loop\n", ""));
        let agent = lab.host("cp-1", &config).using(&proxy.kubeconfig).start("run");
        until("the write", || proxy.seen().iter().any(is_the_edit));
        if lands {
            latch.await_reached();
        }
        drop(agent);
        latch.open();
        lab.host("cp-2", &config).bootstrap();
        assert_eq!((value(&lab), lab.generation(WEB)), (json!(TEXT.replace("loop\n", "")), 2));
    }
}
