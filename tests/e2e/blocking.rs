//! Nothing on this machine holds the runner up, and a large configuration does not exhaust it.

use std::io::Write;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;

use crate::lab::*;

const APPLIES: &str = "untaint.settle = '0s'\napply.all.path = 'pipe'";

fn fifo(host: &Host, name: &str) -> PathBuf {
    nix::unistd::mkfifo(&host.files.path(name), Mode::S_IRWXU).unwrap();
    host.files.path(name)
}

/// Returns once the agent has opened the pipe. While the result lives, its read goes on.
fn await_reader(pipe: &Path) -> std::os::fd::OwnedFd {
    wait_for("the agent to open the pipe", || {
        nix::fcntl::open(pipe, OFlag::O_WRONLY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC, Mode::empty()).ok()
    })
}

#[test]
fn a_pipe_in_a_folder_of_manifests_or_drop_ins_is_refused() {
    for (other, pipe) in [("manifests/a.json", "manifests/b.yaml"), ("conf.d/a.bak", "conf.d/b.toml")] {
        let host = Host::new("apply.all.path = 'manifests'");
        host.files.write(other, configmap("a").to_string());
        fifo(&host, pipe);
        host.run("run --once")
            .exits(2)
            .says(&[pipe.split('/').next_back().unwrap(), "is not a regular file"]);
    }
}

#[test]
fn a_pipe_that_is_named_is_read_but_keeps_neither_the_timeout_nor_sigterm_waiting() {
    for (config, reading) in [(APPLIES, "reading the configuration"), ("kubeconfig = 'pipe'", "not ready")] {
        let host = Host::new(config);
        let pipe = fifo(&host, "pipe");
        host.run("run --once --timeout 200ms").exits(1).says(&["not ready after 200ms", reading]);
        let mut agent = host.start("run");
        let _writer = await_reader(&pipe);
        agent.stop().exits(0);
    }
    let host = Host::new(APPLIES);
    let pipe = fifo(&host, "pipe");
    let mut check = host.start("check");
    std::fs::write(pipe, configmap("a").to_string()).unwrap();
    check.finish().exits(0);
}

#[test]
fn the_node_is_guarded_during_a_reload_that_does_not_end() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let host = lab.host("cp-1", QUICK);
    let mut agent = host.serve();
    let pipe = fifo(&host, "pipe");
    host.configure(APPLIES);
    agent.signal(Signal::SIGHUP);
    let _writer = await_reader(&pipe);
    lab.add_taint("cp-1", &format!("{CONTROL_PLANE}:NoSchedule"));
    until("the repair", || lab.taints("cp-1").is_empty());

    host.configure(format!("{QUICK}[nodes.own]\nlabels = 'later=1'"));
    agent.reload();
    until("the later configuration", || lab.matching("later") == ["cp-1"]);
}

#[test]
fn a_full_notify_socket_holds_nothing_up_and_gets_ready_once_it_has_room() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let host = lab.host("cp-1", QUICK);
    let address = host.files.path("full.sock");
    let socket = UnixDatagram::bind(&address).unwrap();
    socket.set_nonblocking(true).unwrap();
    // A sender's own buffer may fill before the queue does, so each message gets a new one.
    let send = || {
        let sender = UnixDatagram::unbound()?;
        sender.set_nonblocking(true)?;
        sender.send_to(b"filler", &address)
    };
    while send().is_ok() {}

    let mut child = host.files.spawn(host.command("run").env("NOTIFY_SOCKET", &address), "agent");
    until("the bootstrap", || host.run("status").code == Some(0));
    let mut buffer = [0; 4096];
    until("READY=1", || {
        socket.recv(&mut buffer).is_ok_and(|length| buffer[..length].ends_with(b"READY=1\n"))
    });
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
fn a_log_that_nobody_reads_holds_nothing_up() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let (_reader, mut writer) = std::io::pipe().unwrap();
    fcntl(&writer, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
    while writer.write(b"filler").is_ok() {}
    fcntl(&writer, FcntlArg::F_SETFL(OFlag::empty())).unwrap();

    let host = lab.host("cp-1", QUICK);
    let mut child = host.files.adopt(&mut host.command("run --once")).stderr(writer).spawn().unwrap();
    assert!(wait_for("the end", || child.try_wait().unwrap()).success());
}

#[test]
fn a_stopped_terminal_holds_nothing_up() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let terminal = nix::pty::openpty(None, None).unwrap();
    nix::sys::termios::tcflow(&terminal.slave, nix::sys::termios::FlowArg::TCOOFF).unwrap();
    let host = lab.host("cp-1", QUICK).with_env("TERM", "xterm");
    let mut child = host.files.adopt(&mut host.command("run --once")).stderr(terminal.slave).spawn().unwrap();
    assert!(wait_for("the end", || child.try_wait().unwrap()).success());
}

#[test]
fn twelve_hundred_rules_and_many_waits_share_a_few_connections() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    (0..200).for_each(|number| drop(lab.create(NODES, node(&format!("w{number}")))));
    let rule = |number: usize| {
        format!("nodes.r{number} = {{ names = ['w{}'], labels = 'l{}=' }}\n", number % 200, number / 200)
    };
    let wait =
        |number: usize| format!("wait.w{number} = {{ resource = 'deploy/w{number}', optional = true }}\n");
    let config: String = (0..1200).map(rule).chain((0..200).map(wait)).chain([QUICK.into()]).collect();
    let proxy = Proxy::start(&lab, |_| Fault::None);
    let host = lab.host("cp-1", &config).using(&proxy.kubeconfig);
    let agent = host.start("run");
    for rules in (0..=1200).step_by(200) {
        until("more rules to hold", || {
            assert!(proxy.most_connections() <= 100, "{} connections", proxy.most_connections());
            agent.log().matches("holds on").count() >= rules
        });
    }
    agent.await_log("cp-1 is bootstrapped");
    assert!(proxy.most_connections() <= 100, "{} connections", proxy.most_connections());
    assert_eq!(lab.matching("l0,l1,l2,l3,l4,l5").len(), 200);

    // The last wait has no watch, and is polled.
    lab.create(
        "/apis/apps/v1/namespaces/default/deployments",
        workload("Deployment", "w199", serde_json::json!({})),
    );
    agent.await_log("deployment/default/w199: its controller has not seen");
}
