//! `nodestrap fleet`.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::lab::*;

/// The verdict, the step and the cause.
#[track_caller]
fn row(lab: &Lab) -> String {
    let finished = lab.host("elsewhere", "").run("fleet --json");
    let report = finished.json();
    finished.exits(i32::from(report["ready"] == false));
    let cells =
        ["verdict", "step", "cause"].map(|cell| report["sites"][0][cell].as_str().unwrap_or("-").to_owned());
    assert_eq!(report["ready"], cells[0] == "ready");
    cells.join(" ")
}

#[test]
fn the_condition_is_believed_only_where_the_node_bears_it_out() {
    let (lab, taint) = (Lab::borrow(), format!("{CONTROL_PLANE}:NoSchedule"));
    assert_has(&row(&lab), &["not-ready node it has no control-plane node"]);
    lab.add_node("cp-1 marked");
    assert_has(&row(&lab), &["not-ready - nodestrap has not reported from cp-1"]);
    lab.host("cp-1", QUICK).bootstrap();
    lab.add_node("worker not-ready");
    lab.clear_audit();
    assert_eq!(row(&lab), "ready - -");
    assert_eq!(lab.requests(), [format!("list {NODES}?limit=8")]);

    lab.set_ailing("cp-1", "False", "container runtime is down");
    assert_has(&row(&lab), &["not-ready node cp-1 is not Ready (container runtime is down); restart"]);
    lab.set_ready("cp-1", true);
    lab.add_taint("cp-1", &taint);
    assert_has(&row(&lab), &[&format!("not-ready untaint {taint} is back on cp-1")]);

    // The first was made a dedicated one, and the second always was.
    lab.add_node("cp-2 marked");
    for node in ["cp-1", "cp-2"] {
        lab.host(node, "untaint.enabled = false\ninfra.enabled = false").bootstrap();
    }
    assert_eq!(row(&lab), "ready - -");

    // This one comes after a page of workers, and someone else had untainted it.
    (0..9).for_each(|number| drop(lab.create(NODES, node(&format!("w{number}")))));
    lab.add_node(&format!("x {CONTROL_PLANE}="));
    lab.host("x", QUICK).bootstrap();
    assert_eq!(row(&lab), "ready - -");
    lab.add_taint("x", &taint);
    assert_has(&row(&lab), &["is back on x"]);
    lab.host("cp-2", "wait.a = { resource = 'deploy/a', timeout = '1ms' }").run("run --once").exits(1);
    assert_has(&row(&lab), &["blocked wait.a not done after 1ms: deployment/default/a does not exist"]);
}

#[test]
fn each_bad_site_is_one_row_and_the_worst_come_first() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    lab.host("cp-1", QUICK).bootstrap();
    let mut ailing = lab.get(NODES);
    ailing["items"][0]["status"]["conditions"] = json!([{ "type": "Bootstrapped", "status": "False", "reason": "Waiting", "message": "wait.a: one\ntwo\u{1b}[2J" }]);
    let waiting = Proxy::start(&lab, move |_| Fault::Body(ailing.to_string()));
    let portal = Proxy::start(&lab, |_| Fault::Body("<html>".into()));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let at = |port| {
        kubeconfig(
            json!({ "server": format!("https://127.0.0.1:{port}"), "insecure-skip-tls-verify": true }),
            json!({ "token": "s3cret" }),
        )
    };
    let (host, read) = (Host::new(""), |path| std::fs::read_to_string(path).unwrap());
    let sites = [
        ("denied", read(lab.service_account("nobody-in-a-fleet")), "unreachable", "HTTP 403"),
        (
            "expired",
            read(lab.dated_kubeconfig([-600, -300]).0),
            "unreachable",
            "the client certificate expired on",
        ),
        ("hanging", at(silent.local_addr().unwrap().port()), "unreachable", "no answer within 10s"),
        ("malformed", "users: [s3cret\n".into(), "unreachable", "kubeconfig malformed:"),
        ("portal", read(portal.kubeconfig.clone()), "unreachable", "not what was asked for"),
        ("refusing", at(free_port()), "unreachable", "Connection refused"),
        ("b-waiting", read(waiting.kubeconfig.clone()), "waiting", r"wait.a  one\ntwo\u{1b}[2J"),
        ("a-good", read(lab.file("admin.conf")), "ready", ""),
    ];
    sites.iter().for_each(|(name, content, ..)| drop(host.files.write(name, content)));
    let names = Vec::from_iter(sites.iter().rev().map(|site| site.0)).join(" ");
    let mut runs = ["", "--json"].map(|flag| host.start(&format!("fleet {flag} {names} absent")));
    let [table, json] =
        runs.each_mut().map(|run| run.finish().exits(1).never_says("s3cret").never_says("\u{1b}"));
    let (lines, rows) = (Vec::from_iter(table.stdout.lines()), json.json()["sites"].take());
    assert_eq!((lines.len(), lines[11], table.stderr.as_str()), (12, "1 of 9 sites ready.", ""));
    assert_has(lines[1], &["absent", "does not exist"]);
    for (at, (name, _, verdict, cause)) in sites.iter().enumerate() {
        assert_eq!(Vec::from_iter(lines[at + 2].split_whitespace().take(2)), [*name, *verdict]);
        assert_has(lines[at + 2], &[cause]);
        assert_eq!([&rows[at + 1]["site"], &rows[at + 1]["verdict"]], [name, verdict]);
    }
}

#[test]
fn sites_with_files_of_one_name_are_told_apart_under_a_progress_bar() {
    let host =
        Host::new("").with_env("TERM", "xterm").with_env("KUBECONFIG", "lyon/admin.conf:oslo/admin.conf");
    let size = nix::pty::Winsize { ws_row: 40, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 };
    let terminal = nix::pty::openpty(&size, None).unwrap();
    let output = host.command("fleet --json").stderr(terminal.slave).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        [&report["sites"][0]["site"], &report["sites"][1]["site"]],
        ["lyon/admin.conf", "oslo/admin.conf"]
    );
    let mut screen = [0; 4096];
    let length = nix::unistd::read(&terminal.master, &mut screen).unwrap();
    assert_has(&String::from_utf8_lossy(&screen[..length]), &["0 of 2 sites have answered"]);
}

#[test]
fn with_only_the_right_to_list_nodes_it_shows_the_version_the_trial_and_the_outdated_nodes() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let rule = json!({ "apiGroups": [""], "resources": ["nodes"], "verbs": ["list"] });
    let roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
    lab.create(roles, json!({ "metadata": { "name": "lister" }, "rules": [rule] }));
    lab.bind(
        "lister",
        "lister",
        json!({ "kind": "ServiceAccount", "name": "lister", "namespace": "default" }),
    );
    let laptop = Host::new("");
    laptop.files.write("lyon/kubeconfig", std::fs::read(lab.service_account("lister")).unwrap());
    let await_row = |expected: &str| {
        until(expected, || {
            let table = laptop.run("fleet lyon").stdout;
            Vec::from_iter(table.split_whitespace()).join(" ").contains(expected)
        })
    };
    let files = |version: u8, map: &str| {
        format!(
            "version = '{version}'\nuntaint.settle = '0s'\nwait.a = {{ resource = 'cm/{map}', jsonpath = '{{.data.a}}' }}"
        )
    };
    lab.create(CONFIGMAPS, configmap("first"));
    let _agent = lab.host("cp-1", &files(1, "first")).serve();
    let ours = env!("CARGO_PKG_VERSION");
    await_row(&format!("lyon ready 1 1 - {ours} - - 1 of 1 site ready. Versions: 1 site on 1."));

    let mut push = lab.host("laptop", &files(2, "second")).start("push");
    await_row(&format!("lyon waiting 2 2 running {ours} cp-1 wait.a"));
    lab.create(CONFIGMAPS, configmap("second"));
    push.finish().exits(0);
    await_row(&format!("lyon ready 2 2 - {ours} - - cp-1 is outdated in wait.a, version"));
    assert_eq!(
        laptop.run("fleet --json lyon absent").json()["versions"],
        json!([{ "version": "2", "sites": 1 }, { "version": null, "sites": 1 }])
    );
}
