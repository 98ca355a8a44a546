//! Generated inventories, read by nodestrap and by the real `ansible-inventory`.

use std::collections::BTreeSet;
use std::process::Command;

use fastrand::Rng;
use serde_json::{Map, Value, json};

use crate::lab::*;

const GROUPS: [&str; 6] = ["all", "k8s", "kube_node", "kube_control_plane", "edge", "a-rack"];
const PATTERNS: [&str; 7] =
    ["n1", "n[1:3]", "n2:2222", "e[08:10].lab", "db-[a:c:2]", "192.0.2.7", "2001:db8::7"];
const NAMES: [&str; 6] = [
    "node_labels",
    "node_taints",
    "openshift_schedulable",
    "kube_override_hostname",
    "unused",
    "ansible_group_priority",
];
/// Each is typed both into INI files, as a Python literal or text, and into YAML files.
const VALUES: [&str; 24] = [
    "True",
    "false",
    "yes",
    "Off",
    "7",
    "007",
    "1.50",
    "22:22",
    "-.5",
    "0X1F",
    "0x1f",
    "1_000",
    "1e3",
    "u'old'",
    "0o17",
    "None",
    "plain",
    "'two words'",
    "{'a': 'b'}",
    "{'n': 1, 'on': True}",
    "['x=y:NoSchedule']",
    "[]",
    "'{{ jinja }}'",
    "é",
];

fn pick<'a>(rng: &mut Rng, items: &[&'a str], most: usize) -> BTreeSet<&'a str> {
    (0..rng.usize(..=most)).map(|_| items[rng.usize(..items.len())]).collect()
}

fn variables(rng: &mut Rng, of_group: bool) -> Vec<(&'static str, &'static str)> {
    let names = pick(rng, &NAMES[..NAMES.len() - usize::from(!of_group)], 3);
    let value = |rng: &mut Rng, name: &str| {
        if name.ends_with("priority") { "5" } else { VALUES[rng.usize(..VALUES.len())] }
    };
    names.into_iter().map(|name| (name, value(rng, name))).collect()
}

fn yaml(variables: &[(&str, &str)]) -> String {
    format!(
        "{{{}}}",
        variables.iter().map(|(name, value)| format!("{name}: {value}")).collect::<Vec<_>>().join(", ")
    )
}

/// Writes one inventory with its variable files, and returns its name.
fn generate(rng: &mut Rng, files: &Sandbox) -> &'static str {
    let (mut ini, mut tree) = (String::new(), String::new());
    for (at, group) in GROUPS.iter().enumerate() {
        ini += &format!("[{group}]\n");
        tree += &format!("{group}:\n  hosts:\n");
        for pattern in pick(rng, &PATTERNS, 2) {
            let vars = variables(rng, false);
            let words: String = vars.iter().map(|(name, value)| format!(" {name}=\"{value}\"")).collect();
            ini += &format!("{pattern}{words}\n");
            tree += &format!("    '{pattern}': {}\n", yaml(&vars));
        }
        let vars = variables(rng, true);
        ini += &format!("[{group}:vars]\n");
        ini.extend(vars.iter().map(|(name, value)| format!("{name} = {value}\n")));
        ini += &format!("[{group}:children]\n");
        tree += &format!("  vars: {}\n  children:\n", yaml(&vars));
        for child in pick(rng, &GROUPS[(at + 1).min(5)..], 2).into_iter().filter(|child| child != group) {
            ini += &format!("{child}\n");
            tree += &format!("    {child}:\n");
        }
    }
    let owners =
        pick(rng, &GROUPS, 4).into_iter().map(|group| format!("group_vars/{group}")).collect::<Vec<_>>();
    let hosts = pick(rng, &["n1", "n2", "e09.lab"], 2).into_iter().map(|host| format!("host_vars/{host}"));
    for owner in owners.into_iter().chain(hosts) {
        let forms: [&[&str]; 4] = [&[""], &[".yml"], &[".yaml", ".yml"], &["/1.yml", "/2", "/3.txt"]];
        for form in forms[rng.usize(..4)] {
            files.write(&format!("{owner}{form}"), format!("---\n{}", yaml(&variables(rng, false))));
        }
    }
    let (name, text) = if rng.bool() { ("hosts.ini", ini) } else { ("hosts.yml", tree) };
    files.write(name, text);
    name
}

/// Each host's groups and variables, from Ansible's own output.
fn expected(listed: &Value) -> Value {
    fn members(listed: &Value, group: &str) -> BTreeSet<String> {
        let names =
            |key| listed[group][key].as_array().into_iter().flatten().map(|name| name.as_str().unwrap());
        names("hosts")
            .map(str::to_owned)
            .chain(names("children").flat_map(|child| members(listed, child)))
            .collect()
    }
    let describe = |host: String| {
        let groups =
            listed.as_object().unwrap().keys().filter(|group| members(listed, group).contains(&host));
        let mut vars = listed["_meta"]["hostvars"][&host].as_object().cloned().unwrap_or_default();
        vars.retain(|name, _| NAMES[..4].contains(&name.as_str()));
        (host.clone(), json!({ "groups": groups.collect::<BTreeSet<_>>(), "vars": vars }))
    };
    members(listed, "all").into_iter().map(describe).collect::<Map<_, _>>().into()
}

fn actual(host: &Host, file: &str) -> Value {
    let hosts = host.run(&format!("import --list {file}")).exits(0).json();
    let describe = |host: &Value| {
        (host["name"].as_str().unwrap().to_owned(), json!({ "groups": host["groups"], "vars": host["vars"] }))
    };
    hosts.as_array().unwrap().iter().map(describe).collect::<Map<_, _>>().into()
}

#[test]
#[ignore = "needs Python: make test-extra"]
fn hosts_groups_and_variables_agree_with_ansible_inventory() {
    let (program, mut compared) = (python(&[ANSIBLE_CORE]).join("ansible-inventory"), 0);
    for seed in 0..60 {
        let host = Host::new("");
        let name = generate(&mut Rng::with_seed(seed), &host.files);
        let mut command = Command::new(&program);
        command
            .current_dir(host.files.path(""))
            .args(["-i", name, "--list"])
            .env("ANSIBLE_INVENTORY_UNPARSED_FAILED", "1");
        assert!(
            host.files.spawn(&mut command, "ansible").wait().unwrap().success(),
            "{}",
            host.files.log("ansible")
        );
        let expected = expected(&serde_json::from_str(&host.files.output("ansible")).unwrap());
        for file in [name, "ansible.out"] {
            assert_eq!(actual(&host, file), expected, "seed {seed}, {file}");
        }
        compared += expected.as_object().unwrap().len();
    }
    assert!(compared > 200, "{compared}");
}
