//! `when` beside the real ansible-core, vaults beside the real `ansible-vault`, and edits beside the module `replace`.

use std::fs;

use serde_json::json;

use super::*;
use crate::lab::vault::{PASSWORD, encrypt};

fn run(host: &Host, program: &str, args: &[&str]) -> String {
    let output = ansible(&host.files, program).args(args).current_dir(host.files.path("")).output().unwrap();
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// Runs the tasks with the variables in `vars.yaml`.
fn play(host: &Host, tasks: Vec<Value>) {
    let play =
        json!([{ "hosts": "localhost", "gather_facts": false, "vars_files": ["vars.yaml"], "tasks": tasks }]);
    host.files.write("play.yaml", play.to_string());
    host.files.write("password", PASSWORD);
    run(host, "ansible-playbook", &["play.yaml", "--vault-password-file", "password"]);
}

#[test]
#[ignore = "needs Python"]
fn a_condition_is_true_false_or_an_error_as_in_ansible() {
    let variables = include_str!("../../fixtures/templates/variables.yaml");
    let names = variables
        .lines()
        .filter_map(|line| line.split_once(':'))
        .map(|(name, _)| name)
        .filter(|name| !name.contains(' '));
    let forms = [
        "V",
        "not V",
        "V | bool",
        "V is defined",
        "V == 'yes'",
        "V > 1",
        "V | length > 0",
        "V and flag",
        "V or off_flag",
        "V | default(false)",
        "'a' in V",
    ];
    let mut cases = Vec::from_iter(
        names.chain(["gone"]).flat_map(|name| forms.map(|form| json!(form.replace('V', name)))),
    );
    cases.extend([
        json!(true),
        json!(false),
        json!("true"),
        json!("False"),
        json!("yes"),
        json!(""),
        json!([]),
        json!("{{ flag }}"),
        json!(" flag\n and zero == 0\n"),
        json!(["flag", "zero == 0"]),
        json!(["off_flag", "gone"]),
        json!(["flag", "gone"]),
        json!(["flag", false]),
        json!("gone.a is defined"),
        json!(r"word is match('\w+ ')"),
        json!(r"'a\n' | length == 2"),
        json!("digits is version('5', '>')"),
        json!("{'a': {'b': 1}} | length == 1"),
        json!("lookup('env', 'LC_ALL') == 'C.UTF-8'"),
    ]);
    let host = offline("", &[("vars.yaml", variables)]).with_env("LC_ALL", "C.UTF-8");
    let task = |(at, when)| json!({ "debug": { "msg": "" }, "when": when, "register": format!("r{at}"), "ignore_errors": true });
    let mut tasks = Vec::from_iter(cases.iter().enumerate().map(task));
    let results = "{% for at in range(COUNT) %}{% set r = lookup('vars', 'r' ~ at) %}{{ 'error' if r is failed else 'off' if r is skipped else 'on' }} {% endfor %}";
    tasks.push(json!({ "copy": { "dest": "results", "content": results.replace("COUNT", &cases.len().to_string()) } }));
    play(&host, tasks);
    let theirs = fs::read_to_string(host.files.path("results")).unwrap();
    let theirs = Vec::from_iter(theirs.split_whitespace());
    assert_eq!(theirs.len(), cases.len());
    let ours = |when: &Value| {
        host.configure(format!("vars_files = ['vars.yaml']\ninfra.when = {when}"));
        let checked = host.command("check").output().unwrap();
        let is_off = String::from_utf8_lossy(&checked.stdout).contains("Off: infra");
        [["error"; 2], ["on", "off"]][usize::from(checked.status.success())][usize::from(is_off)]
    };
    let differences =
        Vec::from_iter(cases.iter().zip(&theirs).filter(|(when, theirs)| ours(when) != **theirs));
    println!("{} conditions", cases.len());
    assert!(differences.is_empty(), "in Ansible: {differences:#?}");
    assert!(
        ["on", "off", "error"]
            .iter()
            .all(|result| theirs.iter().filter(|found| *found == result).count() > 50)
    );
}

#[test]
#[ignore = "needs Python"]
fn what_ansible_vault_encrypts_renders_as_in_ansible() {
    let host = offline(
        "vars_files = ['vars.yaml']\napply.a = { path = 'a.yaml', template = true }",
        &[("password", PASSWORD)],
    );
    let vault =
        |args: &[&str]| run(&host, "ansible-vault", &[args, &["--vault-id", "site@password"]].concat());
    let secrets =
        ["x", "0123456789abcdef", "é日本😀", " two\nlines\n", "42", "{{ other }}", &"long".repeat(500)];
    let values = secrets
        .iter()
        .enumerate()
        .map(|(at, secret)| vault(&["encrypt_string", secret, "--name", &format!("s{at}")]) + "\n");
    // Values in a file that is itself a vault.
    host.files.write(
        "vars.yaml",
        format!("other: plain\nindirect: '{{{{ s0 }}}}{{{{ other }}}}'\n{}", String::from_iter(values)),
    );
    host.files.write("files/key", "first\r\nsecond\n\n");
    host.files.write("templates/part.j2", "{{ other }} {{ s0 }}\n");
    vault(&["encrypt", "vars.yaml", "templates/part.j2"]);
    run(&host, "ansible-vault", &["encrypt", "files/key", "--vault-password-file", "password"]);
    let all = "{{ [s0, s1, s2, s3, s4, s5, s6, s4 is string, indirect, lookup('file', 'key'), lookup('template', 'part.j2')] | map('string') | join('|') | b64encode }}";
    play(&host, vec![json!({ "copy": { "dest": "results", "content": all } })]);
    let theirs = fs::read_to_string(host.files.path("results")).unwrap();
    host.files.write("a.yaml", map("a", all));
    assert!(theirs.len() > 2000);
    host.run("render --show-secrets --vault-password-file password")
        .exits(0)
        .says(&[&format!("a: {theirs}\n")]);

    host.files.write("ours", encrypt("made by the tests"));
    assert_eq!(vault(&["decrypt", "ours", "--output", "-"]), "made by the tests");
}

#[test]
#[ignore = "needs Python"]
fn regexp_and_replace_give_what_the_module_replace_gives() {
    let text = ".:53 {\n    errors\n    forward . /etc/resolv.conf {\n       max_concurrent 1000\n    }\n    cache 30\n    loop\n}\n";
    let cases = [
        (r"^(\s*)cache \d+$", r"\1cache 60"),
        (r"forward \. [^{\n]*[^{\s]", "forward . 192.0.2.1 192.0.2.2"),
        (r"^\s*loop\n", ""),
        (r"(?P<indent> +)errors\n(?! +log)", r"\g<indent>errors\n\g<indent>log\n"),
        (r"(?s)forward.*?\}", "$1 é"),
        (r"\d+", "7"),
    ];
    let manifest = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "a" }, "data": { "a": text } });
    let host = offline("", &[("vars.yaml", "{}"), ("a.json", &manifest.to_string())]);
    let task = |(at, (regexp, replace))| json!({ "replace": { "path": host.files.write(&format!("text{at}"), text), "regexp": regexp, "replace": replace } });
    play(&host, cases.into_iter().enumerate().map(task).collect());
    for (at, (regexp, replace)) in cases.into_iter().enumerate() {
        host.configure(format!("apply.a.path = 'a.json'\npatch.a = {{ resource = 'cm/a', key = 'a', regexp = '{regexp}', replace = '{replace}' }}"));
        let theirs = fs::read_to_string(host.files.path(&format!("text{at}"))).unwrap();
        assert_ne!(theirs, text);
        host.run("render").exits(0).says(&[&format!(
            "a: |\n{}kind:",
            String::from_iter(theirs.lines().map(|line| format!("    {line}\n")))
        )]);
    }
}
