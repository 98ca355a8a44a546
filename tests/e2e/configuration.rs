//! Configuration and kubeconfig files, good and bad.

use std::fs;

use serde_json::json;

use crate::lab::*;

/// Each bad configuration exits 2 with its line and cause, and sends nothing.
pub fn assert_refused(cases: &[(&str, usize, &str)]) {
    let lab = Lab::borrow();
    let host = lab.host("cp-1", "");
    for (config, line, cause) in cases {
        host.configure(config);
        for command in ["check", "plan", "run"] {
            host.run(command).exits(2).says(&[&format!("config.toml:{line}: "), cause]);
        }
    }
    assert_eq!(lab.requests(), [""; 0]);
}

#[test]
fn bad_configuration_exits_2_with_file_line_and_cause_before_any_request() {
    assert_refused(&[
        ("[infra]\n\ncuont = 2", 3, "there is no key infra.cuont; did you mean count?"),
        ("# x\n[untiant]", 2, "there is no key untiant; did you mean untaint?"),
        ("[infra]\ncount = '2'", 2, "infra.count takes a whole number from 0 to 65535; this is text"),
        ("[infra]\ncount = -1", 2, "infra.count takes a whole number from 0 to 65535"),
        ("[wait.a]\ncolour = 1", 2, "there is no key wait.a.colour; the keys here are resource, namespace"),
        ("[apply.a]\nrevision = -1", 2, "apply.a.revision takes a whole number, 0 or more"),
        ("[apply.a]\npath = ['m']", 2, "apply.a.path takes a path in quotes; this is a list"),
        ("[apply.a]\nafter = 'b'", 2, "apply.a.after takes a list in brackets"),
        ("[apply.a]\nafter = [\n1]", 3, "each item of apply.a.after takes text in quotes; this is a number"),
        ("[apply]\npath = 'm'", 2, "apply.path takes a table of its own, such as [apply.NAME]"),
        ("[[apply]]\npath = 'm'", 1, "apply takes tables that each have a name; this is a list"),
        (
            "untaint.enabled = 'true'",
            1,
            "untaint.enabled takes true or false, in lower case and without quotes",
        ),
        ("[untaint]\nenabled = False # c", 2, "for enabled, write true or false"),
        ("[untaint]\nenabled: false", 2, "write key = value"),
        ("[untaint]\nenabled\u{a0}= false", 2, "a no-break space"),
        ("[untaint]\nsettle = “1s”", 2, "curly quotes"),
        ("[untaint]\nenabled = yes", 2, "for enabled, write true or false"),
        ("[infra.labels]\nok = 'a'\n'bad key' = 'a'", 3, "bad key \"bad key\""),
        ("[infra]\nlabels = { version = 1.20 }", 2, "a label value in quotes"),
        ("[infra]\nlabels = { example.com = 'a' }", 2, "a key with dots in quotes"),
        ("[infra]\ntolerate = [\n  'a:NoSchedule',\n  'b:Never',\n]", 4, "bad taint \"b:Never\""),
        ("[untaint]\nkeys = ['a:NoSchedule']", 2, "bad key"),
        ("[infra]\nselector = 'a in b'", 2, "bad selector"),
        ("[untaint]\nsettle = '2 parsecs'", 2, "bad duration"),
        ("[untaint]\nsettle = 2", 2, "such as \"2s\""),
        ("[untaint]\nsettle = '9999999y'", 2, "365 days"),
        ("[infra]\ncount = 2\nmin = 3", 3, "infra.min (3) is above infra.count (2)"),
        ("[infra]\ncount = 0", 2, "infra.min (1) is above"),
        ("[infra]\nnames = ['a', 'a']\nmin = 2", 3, "infra.names"),
        ("[infra]\nlabels = {}", 2, "infra.labels is empty"),
        ("node_name = 'Not Valid'", 1, "bad node name"),
        ("[infra]\nmin = 1\nmin = 1", 3, "duplicate key"),
    ]);
}

#[test]
fn a_disabled_step_needs_no_consistent_settings() {
    Host::new("[infra]\nenabled = false\ncount = 0\nlabels = {}").run("check").exits(0);
}

#[test]
fn a_named_file_must_exist_and_be_of_a_sane_size() {
    let host = Host::new("");
    host.run("check --config absent.toml").exits(2).says(&["absent.toml: No such file"]);
    host.run("check --config /dev/zero").exits(2).says(&["limit of 16 MiB"]);
    host.run("run --timeout soon").exits(2).says(&["bad duration"]);
}

#[test]
fn later_layers_win() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "a", "b", "c"]);
    let host = lab.host(
        "cp-1",
        "node_name = 'other'\n[infra]\nlabels = { main = 'x' }\ncount = 1\nselector = '!absent'",
    );
    host.files.write("conf.d/20-late.toml", "infra.labels = { 'Example.Key' = 'Late' }");
    host.files.write("conf.d/10-early.toml", "infra.labels = { early = 'x' }\ninfra.count = 2");
    host.files.write("conf.d/30-ignored.toml.bak", "not toml");
    let host = host
        .with_env("NODESTRAP_INFRA__COUNT", "3")
        .with_env("NODESTRAP_UNRELATED", "x")
        .with_env("NODESTRAP_UNTAINT__SETTLE", "0s");
    host.bootstrap();
    assert_eq!(lab.matching("Example.Key=Late"), ["a", "b", "c"]);
    assert_eq!(lab.labels("a").len(), 2);

    host.files.write("conf.d/40-bad.toml", "\ninfra.min = 9");
    host.run("check").exits(2).says(&["conf.d/40-bad.toml:2: infra.min (9) is above infra.count (3)"]);
}

/// The ways in which editors save a file.
pub fn as_saved(text: &str) -> Vec<Vec<u8>> {
    let crlf = text.replace('\n', "\r\n");
    vec![
        format!("\u{feff}{text}").into_bytes(),
        format!("# café, Grüße\r\n{crlf}").into_bytes(),
        format!("# caf\u{fffd}\n{}", text.trim_end()).into_bytes(),
        format!("\u{feff}{crlf}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ]
}

#[test]
fn files_as_people_save_them_give_the_clean_result() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let config = "kubeconfig = 'clés du serveur/admin conf'\nnode_name = 'cp-1'\n[infra]\n\tlabels = { 'x.io/Tier' = 'A.b' }\n";
    let kubeconfig = fs::read_to_string(lab.file("admin.conf")).unwrap();
    let mut host = Host::new("");
    host.args = vec!["--config".into(), "my setup/config.toml".into()];
    let plan = |config: &[u8], kubeconfig: &[u8]| {
        host.files.write("my setup/config.toml", config);
        host.files.write("my setup/clés du serveur/admin conf", kubeconfig);
        host.run("plan").exits(0).stdout.replace("toml:3", "toml:2")
    };
    let clean = plan(config.as_bytes(), kubeconfig.as_bytes());
    assert_has(&clean, &["+ label x.io/Tier=A.b"]);
    for (config, kubeconfig) in as_saved(config).iter().zip(as_saved(&kubeconfig)) {
        assert_eq!(plan(config, &kubeconfig), clean);
    }
}

#[test]
fn a_broken_kubeconfig_is_named_but_never_quoted() {
    let host = Host::new("");
    let head = "current-context: a\ncontexts: [{name: a, context: {cluster: a, user: a}}]\nclusters: [{name: a, cluster: {server: 'https://127.0.0.1:1'}}]\n";
    for (tail, cause) in [
        ("users:\n- name: a\n  user: {token: hunter2, : [\n", "broken:"),
        ("users:\n- name: a\n  user: hunter2\n", "broken:6"),
        ("users:\n- name: b\n  user: {token: hunter2}\n", "broken:2: user names none of the users"),
        ("users:\n- name: a\n    token:hunter2\n", "names none of the users"),
        (
            "users:\n- name: a\n  user: {exec: {apiVersion: v1, command: /bin/sh, args: [-c, 'echo hunter2; exit 1']}}\n",
            "plugin",
        ),
    ] {
        host.files.write("broken", format!("{head}{tail}"));
        host.run("plan --kubeconfig broken").exits(1).says(&[cause]).never_says("hunter2");
    }
    host.files.write("broken", b"\xff\xfea\0:");
    host.run("plan --kubeconfig broken").exits(1).says(&["kubeconfig broken"]);
}

#[test]
fn a_plugin_that_fails_to_renew_its_token_is_not_quoted() {
    let host = Host::new("");
    let status = json!({ "token": "old", "expirationTimestamp": "2000-01-01T00:00:00Z" });
    host.files.write("token", json!({ "kind": "ExecCredential", "status": status }).to_string());
    let script =
        "echo >>calls; [ $(/usr/bin/wc -l <calls) -le 1 ] && exec /bin/cat token; echo hunter2; exit 1";
    let plugin = json!({ "exec": { "apiVersion": "v1", "command": "/bin/sh", "args": ["-c", script] } });
    host.files.write(
        "expiring",
        kubeconfig(json!({ "server": "https://127.0.0.1:1", "insecure-skip-tls-verify": true }), plugin),
    );
    host.run("plan --kubeconfig expiring")
        .exits(1)
        .never_says("hunter2")
        .says(&["cannot use the API", "is a credential plugin that failed"]);
}

#[test]
fn every_command_shows_examples() {
    let host = Host::new("");
    let help = host.run("--help").exits(0).says(&["Examples:", "Exit codes"]).stdout;
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<_> = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .collect();
    assert!(commands.len() >= 4, "{help}");
    for command in commands {
        host.run(&format!("{command} --help")).exits(0).says(&["Examples:", &format!("nodestrap {command}")]);
    }
}

#[test]
fn the_shipped_configuration_states_the_defaults() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "a", "b", "c"]);
    let plan = |config: &str| lab.host("cp-1", config).run("plan").exits(0).stdout;
    let shipped = include_str!("../../config/config.toml");
    let defaults = shipped
        .split("# Examples")
        .next()
        .unwrap()
        .lines()
        .map(|line| line.strip_prefix('#').filter(|line| !line.starts_with([' ', ':'])).unwrap_or(line));
    let defaults: Vec<_> =
        defaults.filter(|line| !line.starts_with("kubeconfig") && !line.starts_with("node_name")).collect();
    assert!(defaults.contains(&"count = 2"));
    assert_eq!(plan(&defaults.join("\n")), plan(""));
    assert_eq!(plan(shipped), plan(""));
}
