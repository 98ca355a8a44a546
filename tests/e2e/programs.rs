//! How `helm` and `kubectl` are run. Scripts stand in for them, to misbehave as the real ones seldom do.

use std::fs;

use nix::sys::signal::Signal;

use crate::lab::*;

/// With a step that runs this script as `program`.
fn machine(lab: &Lab, program: &str, script: &str) -> Host {
    let table = match program {
        "helm" => format!("[helm.r{}]\nchart = 'c'\nvalues = ['v.yaml']", fastrand::u32(..)),
        _ => "[apply.a]\nkustomize = 'c'".into(),
    };
    let host = lab.host("cp-1", &format!("{QUICK}{table}")).with_script(program, script);
    host.files.write("c/Chart.yaml", "name: c\nversion: 1.0.0");
    host.files.write("c/kustomization.yaml", "resources: []");
    host.files.write("v.yaml", "password: hunter2");
    host
}

#[test]
fn a_program_that_hangs_holds_nothing_up_and_ends_with_the_agent() {
    let lab = Lab::borrow();
    lab.add_node("cp-1");
    for program in ["helm", "kubectl"] {
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            lab.mark("cp-1");
            let host = machine(&lab, program, "trap '' TERM; touch started; exec sleep 1000");
            let host = host.with_env("WATCHDOG_USEC", "200000");
            let mut agent = host.start("run");
            until("the program", || host.files.path("started").exists());
            let child = agent.children()[0];
            let pings = || agent.notifications().iter().filter(|line| *line == "WATCHDOG=1").count();
            let before = pings();
            until("the untaint and the watchdog", || lab.taints("cp-1").is_empty() && pings() > before + 3);
            assert!(is_alive(child) && !agent.has_been_ready());
            agent.signal(signal);
            assert_eq!(agent.finish().code, (signal == Signal::SIGTERM).then_some(0));
            until("the program to end", || !is_alive(child));
        }
    }
}

#[test]
fn a_program_is_ended_at_its_deadline_or_its_cap_with_all_that_it_started() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    for (script, message) in [
        ("wait", "helm did not end within 13s"),
        ("yes", "more than the limit of 16 MiB"),
        ("yes >&2", "more than the limit of 16 MiB"),
        ("exit 3", "helm failed with no message (exit status: 3)"),
    ] {
        let host = machine(&lab, "helm", &format!("sleep 1000 & echo $! >grandchild; {script}"));
        host.configure(fs::read_to_string(host.files.path("config.toml")).unwrap() + "\ntimeout = '1s'");
        host.run("run --once").exits(1).says(&[message]);
        let grandchild = fs::read_to_string(host.files.path("grandchild")).unwrap().trim().parse().unwrap();
        until("its child to end", || !is_alive(grandchild));
    }
    machine(&lab, "kubectl", "yes").run("check").exits(2).says(&["more than the limit of 16 MiB"]);
}

#[test]
fn helm_gets_the_values_through_a_pipe_and_no_setting_of_its_own_from_the_environment() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let script = r#"[ "$1" = version ] && exit; cat >input; { echo "$@"; env; stat -c "mode %a" "$HELM_CACHE_HOME"; } >public; exit 1"#;
    let host = machine(&lab, "helm", script).with_env("NODESTRAP_VARS__A", "hunter2");
    let host = host.with_env("HELM_DRIVER", "memory").with_env("NO_PROXY", "kept");
    host.run("run --once").exits(1);
    let [input, public] = ["input", "public"].map(|name| fs::read_to_string(host.files.path(name)).unwrap());
    assert_eq!(input, "password: hunter2\n");
    assert_has(&public, &["NO_PROXY=kept", "mode 700"]);
    assert!(
        ["hunter2", "HELM_DRIVER", "NOTIFY_SOCKET"].iter().all(|part| !public.contains(part)),
        "{public}"
    );
}
