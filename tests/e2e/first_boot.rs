//! Starting before anything else exists, and finding the node and the credentials.

use std::fs;
use std::process::Command;

use crate::lab::*;

/// A host with no flags but `--config`, whose `KUBECONFIG` lies in an empty kubeadm folder.
fn bare_host(config: &str) -> Host {
    let host = Host::new(config);
    let kubeconfig = host.files.path("kubernetes/admin.conf").display().to_string();
    host.with_env("KUBECONFIG", &kubeconfig)
}

fn copy(lab: &Lab, host: &Host, name: &str) {
    host.files.write(&format!("kubernetes/{name}"), fs::read(lab.file(name)).unwrap());
}

#[test]
fn waits_through_a_whole_first_boot_and_says_for_what() {
    let lab = Lab::prepare(&V1_34);
    let host = bare_host("untaint.settle = '300ms'");
    let mut agent = host.start("run");
    let mut sees = |status: &str| {
        let line = agent.await_status(status);
        assert!(!agent.has_been_ready(), "ready at {line}");
    };
    sees("admin.conf does not exist yet");
    host.files.write("kubernetes/admin.conf", "");
    sees("admin.conf is empty");
    copy(&lab, &host, "admin.conf");
    sees("Connection refused");
    lab.start_etcd();
    lab.start_api();
    sees("cannot list nodes: nodes is forbidden");
    lab.grant_admin();
    sees("(from the host name); there are no nodes yet");
    copy(&lab, &host, "kubelet.conf");
    sees("no node is named cp-1 (from the kubelet's certificate");
    lab.add_node("cp-1 not-ready");
    sees("kubeadm has not marked cp-1");
    lab.mark("cp-1");
    sees("cp-1 is not Ready");
    lab.set_ready("cp-1", true);
    agent.await_ready();
    assert!(agent.has_been_ready());
    assert_eq!((lab.taints("cp-1").len(), lab.matching(INFRA).len()), (0, 1));
}

#[test]
fn an_api_that_answers_before_it_is_ready_is_not_used() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let proxy = Proxy::start(&lab, |seen| if seen.index < 5 { Fault::Status(500) } else { Fault::None });
    lab.host("cp-1", QUICK).using(&proxy.kubeconfig).bootstrap().says(&["api: waiting: cannot use the API"]);
    assert!(proxy.seen()[..6].iter().all(|seen| seen.path == "/readyz"));
}

#[test]
fn a_joining_node_is_not_ready_before_its_mark_even_with_the_infra_label() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "cp-2"]);
    lab.host("cp-1", QUICK).bootstrap();
    assert_eq!(lab.matching(INFRA), ["cp-1", "cp-2"]);
    let mut agent = lab.host("cp-2", QUICK).start("run");
    agent.await_status("kubeadm has not marked cp-2");
    until("the verdict", || lab.verdict("cp-2")["status"] == "False");
    assert!(!agent.has_been_ready());

    lab.label("cp-2", CONTROL_PLANE, Some(""));
    agent.await_ready();
    lab.add_taint("cp-2", &format!("{CONTROL_PLANE}:NoSchedule"));
    agent.await_log("removed taint");
    assert_eq!(lab.taints("cp-2"), [""; 0]);
}

#[test]
fn a_timeout_exits_1_and_names_the_step_and_its_reason() {
    bare_host("")
        .run("run --timeout 300ms")
        .exits(1)
        .says(&["not ready after 300ms: api waiting: kubeconfig", "does not exist yet"]);
}

#[test]
fn a_missing_node_is_reported_with_the_names_origin_and_the_nodes_that_exist() {
    let lab = Lab::borrow();
    lab.add_nodes(&["alpha marked", "beta"]);
    let host = bare_host("");
    copy(&lab, &host, "admin.conf");
    copy(&lab, &host, "kubelet.conf");
    host.run("plan").exits(1).says(&[
        "no node is named cp-1",
        "kubernetes/kubelet.conf",
        "the nodes are alpha, beta",
    ]);
    host.run("plan --node-name gamma").exits(1).says(&["no node is named gamma (from --node-name)"]);
    host.configure("\nnode_name = 'delta'");
    host.run("plan").exits(1).says(&["no node is named delta (from config.toml:2)"]);
}

#[test]
fn reads_the_node_name_from_the_kubelets_rotated_certificate() {
    use base64::prelude::*;
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let host = bare_host(QUICK);
    copy(&lab, &host, "admin.conf");
    let (mut kubeconfig, mut pem) = (String::new(), Vec::new());
    for line in fs::read_to_string(lab.file("kubelet.conf")).unwrap().lines() {
        match line.split_once("-data: ").filter(|(key, _)| key.contains("client-")) {
            Some((key, data)) => {
                kubeconfig += &format!("{key}: pki/current.pem\n");
                pem.splice(0..0, BASE64_STANDARD.decode(data).unwrap());
            }
            None => kubeconfig += &format!("{line}\n"),
        }
    }
    host.files.write("kubernetes/kubelet.conf", kubeconfig);
    host.run("plan").exits(1).says(&["cannot tell which node this is", "client-certificate cannot be read"]);
    host.files.write("kubernetes/pki/current.pem", pem);
    host.bootstrap().says(&["cp-1 (from the kubelet's certificate"]);
}

#[test]
#[ignore = "needs user namespaces: make test-extra"]
fn with_no_flags_and_no_configuration_it_works_on_a_kubeadm_layout() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let host = Host::new("");
    for name in ["admin.conf", "kubelet.conf"] {
        host.files.write(&format!("etc/kubernetes/{name}"), fs::read(lab.file(name)).unwrap());
    }
    let mut command = Command::new("unshare");
    command.args([
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        r#"mount --bind "$1" /etc && exec env -i "$2" run --once --timeout 2m"#,
        "sh",
    ]);
    let status =
        host.files.spawn(command.arg(host.files.path("etc")).arg(Host::binary()), "bare").wait().unwrap();
    assert!(status.success(), "{}", host.files.log("bare"));
    assert_has(
        &host.files.log("bare"),
        &["cp-1 (from the kubelet's certificate in /etc/kubernetes/kubelet.conf)"],
    );
    assert_eq!(lab.verdict("cp-1")["status"], "True");
}

#[test]
fn a_worker_says_so_and_stops() {
    let host = bare_host("");
    let mut agent = host.start("run");
    agent.await_status("does not exist yet");
    host.files.write("kubernetes/kubelet.conf", "");
    agent.finish().exits(1).says(&["this is no control-plane node"]);
    assert!(!agent.has_been_ready());

    host.files.write("kubernetes/manifests/kube-apiserver.yaml", "");
    host.run("run --timeout 200ms").exits(1).says(&["does not exist yet"]);
}
