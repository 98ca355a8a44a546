//! A Secret's values are shown nowhere, and a variable's in no error.

use super::*;

const SECRET: &str =
    "apiVersion: v1\nkind: Secret\nmetadata:\n  name: it\nstringData:\n  a: {{ password }}\n";
/// `hunter2`, and the start of its base64.
const FORMS: [&str; 2] = ["hunter2", "aHVudGVy"];

#[track_caller]
fn assert_hidden(text: &str) {
    assert!(FORMS.iter().all(|form| !text.to_lowercase().contains(&form.to_lowercase())), "{text}");
}

/// All that a service shows once the step has that state, and that a plan shows before it.
fn all_shown(lab: &Lab, host: &Host, status: &str) -> String {
    let mut runs = Vec::from(["plan", "plan --json", "check"].map(|command| host.run(command)));
    let mut agent = host.start("run");
    agent.await_status(status);
    until("a verdict", || lab.verdict("cp-1").is_object());
    runs.extend([host.run("status"), host.run("status --json")]);
    let notified = agent.notifications().concat();
    runs.push(agent.stop());
    format!(
        "{}{notified}{}{}",
        String::from_iter(runs.into_iter().map(|run| run.stdout + &run.stderr)),
        lab.get(EVENTS),
        lab.node("cp-1")
    )
}

#[test]
fn a_secret_from_a_variable_is_stored_and_only_show_secrets_shows_it() {
    let lab = site();
    let host = online(&lab, "cp-1", "password: hunter2-old", SECRET);
    host.bootstrap();
    host.files.write("vars.yaml", "password: hunter2");
    assert_hidden(&all_shown(&lab, &host, "ready: "));
    assert_eq!(lab.get(&format!("{SECRETS}/it"))["data"]["a"], "aHVudGVyMg==");
    assert_hidden(&host.run("render").exits(0).says(&["  a: (hidden)\n"]).stdout);
    host.run("render --show-secrets").exits(0).says(&["  a: aHVudGVyMg==\n"]);
}

#[test]
fn the_servers_refusal_of_a_variables_value_does_not_quote_it() {
    for (config, template) in [
        (
            "",
            "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: it\n  labels: {a: '{{ password | upper }}'}\n",
        ),
        (
            "patch.p = { resource = 'cm/other', template = true, patch.metadata.labels.a = '{{ password }}' }",
            "",
        ),
    ] {
        let lab = site();
        lab.create(CONFIGMAPS, configmap("other"));
        let host = online(&lab, "cp-1", "password: hunter2 !", template);
        host.configure(format!("{CONFIG}{config}"));
        let shown = all_shown(&lab, &host, "blocked: ");
        assert_has(&shown, &["metadata.labels: Invalid value: a valid label must"]);
        assert_hidden(&shown);
    }
}

#[test]
fn no_fault_in_a_template_quotes_a_value() {
    let uses = [
        "password + 1",
        "password - 1",
        "password()",
        "password.nothing()",
        "{}[password]",
        "[1][password]",
        "password.split(1)",
        "1 | round(1, password)",
        "[{}] | sort(attribute=password)",
        "[{}] | join(attribute=password)",
        "password | round",
        "password | abs",
        "password | b64decode",
        "password | from_json",
        "(password ~ ': [') | from_yaml",
        "'x' | regex_replace(password ~ '(')",
        "'x' | regex_replace('x', '\\\\g<' ~ password ~ '>')",
        "'x' | hash(password)",
        "'::1' | ipaddr(password)",
        "password | ipmath(1)",
        "'x' | urlsplit(password)",
        "password | combine({})",
        "[1] | map(password) | list",
        "[1] | select(password) | list",
        "[{}] | map(attribute=password) | join",
        "password | dictsort",
        "password is version('1', '<')",
        "'1' is version('1', password)",
        "lookup('file', password)",
        "lookup(password, 'x')",
        "('%(' ~ password ~ ')s') | format(a=1)",
        "('{' ~ password ~ '}').format()",
        "'%d' | format(password)",
        "range(password)",
        "[password] | sum",
        "[1].index(password)",
        "gone | mandatory(password)",
        "1 | indent(**{password: 1})",
        "looks_like_jinja",
    ];
    let mut texts = Vec::from(uses.map(|expression| map("it", &format!("{{{{ {expression} }}}}"))));
    texts.extend([
        "{% include password %}".into(),
        "{% set a, b = password %}".into(),
        map("it", "{{ password }}: x"),
        map("it", "*{{ password }}"),
        map("a/{{ password }}", "x"),
        [map("{{ password }}", "x"), map("{{ password }}", "z")].join("---\n"),
        SECRET.replace("a: {{ password }}", "{{ password }}: 1"),
    ]);
    for text in texts {
        let run = offline("password: hunter2\nlooks_like_jinja: '{{hunter2'", &text).run("check");
        assert_eq!(run.code, Some(2), "{text}");
        assert_hidden(&format!("{text}\n{}", run.stderr));
    }
}

#[test]
fn no_fault_in_a_file_of_variables_quotes_a_value() {
    for variables in
        ["password: *hunter2", "password: a: hunter2", "password: \"hunter2", "password:hunter2", "- hunter2"]
    {
        assert_hidden(&offline(variables, "").run("check").exits(2).says(&["vars.yaml"]).stderr);
    }
    for table in [
        "vars.password = hunter2",
        "vars = 'hunter2'",
        "vars.password = \"\\qhunter2\"",
        "patch.p.patch = ['hunter2']",
    ] {
        assert_hidden(&Host::new(table).run("check").exits(2).says(&["config.toml:1: "]).stderr);
    }
    assert_hidden(&Host::new("").with_env("NODESTRAP_VARS__A__B", "hunter2").run("check").exits(2).stderr);
}
