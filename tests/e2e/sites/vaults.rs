//! Ansible Vault.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::json;

use super::*;
use crate::lab::vault::{PASSWORD, encrypt, encrypt_string};

const SIMPLE: &str = "vars_files = ['vault.yaml']\napply.a = { path = 'a.yaml', template = true }";
const EVERYWHERE: &str = "vars_files = ['vault.yaml', 'site.yaml']\nuntaint.settle = '0s'
    apply.templates = { path = 'templates', template = true }
    apply.plain.path = 'plain'
    helm.chart = { chart = 'chart', values = ['whole.yaml', 'inline.yaml'] }
    patch.theirs = { resource = 'cm/theirs', patch.data.a = '{{ whole }}', template = true }
    patch.text = { resource = 'cm/text', key = 'a', regexp = '^.+$', replace = '{{ inline }}', template = true }";

/// Each secret starts with `hunter`, and then has the `edition`.
fn write_secrets(host: &Host, edition: usize) {
    let secret = |name: &str| format!("hunter{edition}{name}");
    let encoded = map("encoded", "{{ whole | b64encode }}\n  shown: {{ site }}");
    for (name, content) in [
        ("vault.yaml", encrypt(format!("whole: {}", secret("whole")))),
        ("site.yaml", format!("site: lyon\ninline: {}", encrypt_string(&secret("inline")))),
        (
            "templates/variables.yaml",
            format!("{}---\n{encoded}", map("variables", "{{ whole }} {{ lookup('vars', 'in' ~ 'line') }}")),
        ),
        ("templates/lookup.yaml", map("lookup", "{{ lookup('file', 'key') }}")),
        ("files/key", encrypt(secret("file"))),
        ("plain/whole.yaml", encrypt(map("manifest", &secret("manifest")))),
        ("plain/inline.yaml", map("tagged", &encrypt_string(&secret("tagged")))),
        ("whole.yaml", encrypt(format!("one: {}", secret("values")))),
        ("inline.yaml", format!("two: {}", encrypt_string(&secret("value")))),
        ("chart/Chart.yaml", CHART.into()),
        (
            "chart/templates/a.yaml",
            map("chart", "{{ .Values.one }} {{ .Values.two }}\n  b: {{ .Values.one | b64enc }}\n  c: plain"),
        ),
        ("credentials/nodestrap-vault-password", format!("{PASSWORD}\n")),
    ] {
        host.files.write(name, content);
    }
}

#[track_caller]
fn keeps_secrets(finished: Finished) -> Finished {
    finished.never_says("hunter").never_says("aHVudGVy")
}

#[test]
fn secrets_reach_the_cluster_from_every_kind_of_file_and_are_shown_and_stored_nowhere_else() {
    let lab = cluster();
    ["theirs", "text"].iter().for_each(|name| drop(lab.create(CONFIGMAPS, configmap(name))));
    let host = with_files(lab.host("cp-1", EVERYWHERE), &[]).with_env("CREDENTIALS_DIRECTORY", "credentials");
    write_secrets(&host, 1);
    keeps_secrets(host.run("render").exits(0)).says(&[
        "a: (hidden)",
        "shown: lyon",
        "c: plain",
        "name: manifest",
    ]);
    for command in ["render patch.theirs", "render patch.text", "plan", "check", "run --once -vv"] {
        keeps_secrets(host.run(command).exits(0));
    }
    host.run("render --show-secrets").exits(0).says(&["hunter1whole hunter1inline", "hunter1values"]);
    let names = ["variables", "lookup", "manifest", "tagged", "chart", "theirs", "text"];
    let expected =
        ["whole hunter1inline", "file", "manifest", "tagged", "values hunter1value", "whole", "inline"];
    assert_eq!(names.map(|name| value(&lab, name)), expected.map(|rest| json!(format!("hunter1{rest}"))));

    // Encrypting the same secrets anew is no change, and a machine with no password keeps the generation.
    write_secrets(&host, 1);
    host.run("plan --exit-code").exits(0);
    lab.delete(&format!("{CONFIGMAPS}/lookup"));
    keeps_secrets(lab.host("cp-2", QUICK).with_env("PATH", HELM_4.folder()).bootstrap());
    assert_eq!(value(&lab, "lookup"), "hunter1file");

    write_secrets(&host, 2);
    for command in ["plan", "plan --json", "push --dry-run"] {
        keeps_secrets(host.run(command).exits(0))
            .says(&["configmap/default/variables", "~ data.a: (hidden)"]);
    }
    host.run("plan --show-secrets").exits(0).says(&[r#""hunter1file" -> "hunter2file""#]);

    // The old values stay hidden when the files no longer use a vault.
    host.configure(
        "apply.plain.path = 'new.yaml'\npatch.theirs = { resource = 'cm/theirs', patch.data.a = 'open' }",
    );
    host.files.write("new.yaml", map("tagged", "open"));
    keeps_secrets(host.run("plan").exits(0)).says(&["configmap/default/tagged", "configmap/default/theirs"]);

    let search = ["-rl", "--exclude=agent*.out", "hunter"];
    let found = Command::new("grep").args(search).arg(host.files.path("")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&found.stdout), "");
    assert!(!lab.get("/api/v1/events").to_string().contains("hunter"));
}

#[test]
fn a_patch_of_a_charts_object_does_not_show_the_value_that_a_vault_gave_it() {
    let lab = cluster();
    let config =
        "untaint.settle = '0s'\nhelm.chart = { chart = 'chart', values = ['whole.yaml', 'inline.yaml'] }\n";
    let host = with_files(lab.host("cp-1", config), &[]).with_env("CREDENTIALS_DIRECTORY", "credentials");
    write_secrets(&host, 1);
    host.bootstrap();
    host.configure(format!(
        "{}patch.it = {{ resource = 'cm/chart', patch.data.a = 'open' }}",
        config.replace(" }", ", once = true }")
    ));
    keeps_secrets(host.run("plan").exits(0)).says(&["~ data.a: (hidden)"]);
}

#[test]
fn neither_a_wait_nor_another_patch_shows_a_secret_that_an_object_has() {
    let lab = cluster();
    // A playbook has put it there, so the patch has nothing to write.
    lab.create(
        CONFIGMAPS,
        json!({ "metadata": { "name": "theirs" }, "data": { "a": "password hunter2 ttl 30" } }),
    );
    let config = format!(
        "{SIMPLE}\nuntaint.settle = '0s'\nwait.a = {{ resource = 'cm/a', jsonpath = '{{.data.a}}=x', timeout = '1s', after = ['apply.a'] }}
        patch.a = {{ resource = 'cm/theirs', key = 'a', regexp = 'password \\S+', replace = 'password {{{{ word }}}}', template = true }}
        patch.b = {{ resource = 'cm/theirs', key = 'a', regexp = 'ttl \\d+', replace = 'ttl 60' }}"
    );
    let files = [
        ("vault.yaml", &*encrypt("word: hunter2")),
        ("a.yaml", &map("a", "{{ word }}")),
        ("password", PASSWORD),
    ];
    let host =
        with_files(lab.host("cp-1", &config), &files).with_env("ANSIBLE_VAULT_PASSWORD_FILE", "password");
    keeps_secrets(host.run("plan").exits(0)).says(&["~ data.a: (hidden)"]);
    keeps_secrets(host.run("run --once").exits(1)).says(&["{.data.a} has another value"]);
}

#[test]
fn a_value_that_an_object_had_before_the_vault_stays_hidden_when_the_vault_is_gone() {
    let lab = cluster();
    lab.create(CONFIGMAPS, json!({ "metadata": { "name": "theirs" }, "data": { "a": "hunter2" } }));
    let patch = "untaint.settle = '0s'\n[patch.a]\nresource = 'cm/theirs'\n";
    let config =
        format!("vars_files = ['vault.yaml']\n{patch}template = true\npatch.data.a = '{{{{ word }}}}'");
    let files = [("vault.yaml", &*encrypt("word: hunter2")), ("password", PASSWORD)];
    let host =
        with_files(lab.host("cp-1", &config), &files).with_env("ANSIBLE_VAULT_PASSWORD_FILE", "password");
    host.bootstrap();
    host.run("plan --exit-code").exits(0);
    host.configure(format!("{patch}patch.data.a = 'open'"));
    keeps_secrets(host.run("plan").exits(0)).says(&["~ data.a: (hidden)"]);
}

#[test]
fn a_wrong_password_or_a_damaged_vault_is_bad_input_and_changes_nothing() {
    let lab = cluster();
    let good = encrypt("word: hunter2");
    let last = good.len() - 2;
    let flipped = format!("{}{}\n", &good[..last], if good[last..].starts_with('1') { 2 } else { 1 });
    for (content, password, cause) in [
        (good.clone(), Some("wrong"), "the password in password does not fit this vault"),
        (good.clone(), Some(" \n"), "the vault's password in password: the file is empty"),
        (good.clone(), None, "give --vault-password-file, or the systemd credential"),
        (good[..good.len() - 30].into(), Some(PASSWORD), "damaged or cut short"),
        (good.replace("AES256\n", "AES256\n<<<<<<< HEAD\n"), Some(PASSWORD), "damaged or cut short"),
        (flipped, Some(PASSWORD), "damaged"),
        (format!("---\n{good}"), Some(PASSWORD), "a vault must start with its line"),
        (good.replace("1.1", "1.0"), Some(PASSWORD), "only vaults of the formats 1.1 and 1.2"),
        (encrypt(b"\xff\xff"), Some(PASSWORD), "not UTF-8"),
        (encrypt("word: [hunter2"), Some(PASSWORD), "not valid YAML"),
        (encrypt("word: '{{ hunter2 }}'"), Some(PASSWORD), "word is in a vault, and its Jinja fails"),
        (
            format!("\nword: {}", encrypt_string("hunter2")),
            Some("wrong"),
            "vault.yaml:2: word: the password in",
        ),
    ] {
        let files = [
            ("vault.yaml", &*content),
            ("a.yaml", &map("a", "{{ word }}")),
            ("password", password.unwrap_or("\n")),
        ];
        let flag = if password.is_some() { "--vault-password-file password" } else { "" };
        keeps_secrets(
            with_files(lab.host("cp-1", SIMPLE), &files).run(&format!("run --once {flag}")).exits(2),
        )
        .says(&["vault.yaml", cause]);
    }
    assert_eq!(lab.writes(), [""; 0]);
}

#[test]
fn a_vault_and_its_password_are_read_however_they_were_saved_or_given() {
    let good = encrypt("word: hunter2");
    let host = offline(SIMPLE, &[("a.yaml", &map("a", "{{ word }}")), ("wrong", "no")]);
    let show = "render --show-secrets --vault-password-file wrong --vault-password-file";
    let folded = format!("word: {}", encrypt_string("hunter2").replace(" |", ""));
    for (vault, password) in [
        (format!("\u{feff}{}", good.replace('\n', " \r\n")), format!("\u{feff}{PASSWORD}\r\n")),
        (
            format!("\n{}", good.replace("1.1;AES256", "1.2;AES256;my site").trim_end()),
            format!(" {PASSWORD}\n\n"),
        ),
        (folded, PASSWORD.into()),
    ] {
        host.files.write("vault.yaml", vault);
        host.files.write("password", password);
        host.run(&format!("{show} password")).exits(0).says(&["a: hunter2"]);
    }
    // A pipe is read once for all sites.
    ["a/x", "b/x"].iter().for_each(|name| drop(host.files.write(name, "\n")));
    let mut child = host
        .command("check --site a b --vault-password-file /dev/stdin")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(PASSWORD.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success());
    host.with_env("ANSIBLE_VAULT_PASSWORD_FILE", "password").run("check").exits(0);
}

#[test]
fn a_secret_may_switch_a_step_and_may_name_nothing() {
    let files = [
        ("vault.yaml", &*encrypt("word: hunter2")),
        ("password", PASSWORD),
        ("overlay/kustomization.yaml", "resources: [a.yaml]"),
        ("overlay/a.yaml", &encrypt(map("a", "b"))),
    ];
    let run = |keys: &str, template: &str| {
        let host = offline(&format!("vars_files = ['vault.yaml']\n[apply.a]\n{keys}"), &files);
        host.files.write("a.yaml", template);
        keeps_secrets(host.run("render --vault-password-file password"))
    };
    let template = "path = 'a.yaml'\ntemplate = true";
    run(&format!("{template}\nwhen = 'word | length > 3'"), &map("a", "b"))
        .exits(0)
        .says(&["a: b"])
        .never_says("confidential");
    run(&format!("{template}\nnamespace = '{{{{ word }}}}'"), &map("a", "b"))
        .exits(2)
        .says(&["apply.a.namespace: it uses a value from a vault"]);
    for manifest in [map("db{{ word | upper }}", "b"), map("a", "b\n  {{ word }}: c")] {
        run(template, &manifest).exits(2).says(&["a.yaml:1: a name or a key here comes from a vault"]);
    }
    run(template, &map("a", "b\n  {{ word | b64encode | trim('=') }}: c")).exits(0).says(&["(hidden 2): c"]);
    run(template, &encrypt(map("a", "{{ hunter3 }}")))
        .exits(2)
        .says(&["a.yaml:6: the Jinja on this line of the vault fails"]);
    run("kustomize = 'overlay'", "\n")
        .exits(2)
        .says(&["overlay/a.yaml has a vault, which Kustomize cannot decrypt"]);
}

#[test]
fn with_wait_for_files_the_password_may_come_later() {
    let lab = cluster();
    let config = format!("wait_for_files = ['vault.yaml']\nuntaint.settle = '0s'\n{SIMPLE}");
    let host = with_files(
        lab.host("cp-1", &config),
        &[("vault.yaml", &encrypt("word: hunter2")), ("a.yaml", &map("a", "{{ word }}"))],
    );
    let mut agent = host.start("run --vault-password-file password");
    agent.await_status("the vault's password in password: No such file");
    host.files.write("password", PASSWORD);
    agent.await_ready();
    assert_eq!(value(&lab, "a"), "hunter2");
}
