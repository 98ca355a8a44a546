//! The same templates and variables, through ansible-core and through us.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use k8s_openapi::ByteString;

use crate::lab::*;

const VARIABLES: &str = include_str!("../../fixtures/templates/variables.yaml");
const FORMS: &str = include_str!("../../fixtures/templates/forms.txt");
const ADDRESS_FORMS: &str = include_str!("../../fixtures/templates/addresses.txt");
const CASES: &str = include_str!("../../fixtures/templates/cases.txt");
const PLAY: &str = include_str!("../../fixtures/templates/play.yaml");
/// The manual names them.
const KNOWN_TO_DIFFER: [&str; 7] = [
    "<{{ '::ffff:10.0.0.1' | ansible.utils.ipsubnet('10",
    "<{{ 'fd00::/108' | ansible.utils.ipsubnet(31, 0)",
    "<{{ '167772161' | ansible.utils.ipv6(",
    "<{{ (gone in no_items)",
    "<{{ (gone not in no_items)",
    "<{{ (digits % gone)",
    "<{{ (empty % gone)",
];
const OPERATORS: &str = "<,<=,>,>=,==,!=,in,not in,+,-,*,/,//,%,**,~";
/// Each is used on each side of each operator.
const OPERANDS: &str =
    "zero 1 negative fraction flag digits empty nothing numbers no_items (1,2) fields gone";
const ADDRESSES: &str = "10.96.0.0/12 10.1.2.3/24 10.1.2.3 10.1.2.3/32 10.1.2.2/31 192.0.2.0/255.255.255.0 fd00::/108 FD00:0::5 ::ffff:10.0.0.1
    167772161 10.0.0.256 10.0.0.0/33 host.example 10.0.0.0/8,fd00::/8";

fn rows(table: &str) -> impl Iterator<Item = &str> {
    table.lines().filter(|row| !row.starts_with("# "))
}

fn templates() -> Vec<String> {
    let awkward = VARIABLES
        .split("\n\n")
        .next()
        .unwrap()
        .lines()
        .map(|line| line.split(':').next().unwrap().to_owned());
    let addresses = ADDRESSES.split_whitespace().map(|address| format!("'{address}'"));
    let cross = |forms, values: Vec<String>| {
        // The filter to_json shows the type too.
        let case = |form: &str, value: &String| {
            format!("<{{{{ {0} }}}}|{{{{ ({0}) | to_json }}}}>", form.replace('V', value))
        };
        Vec::from_iter(rows(forms).flat_map(|form| values.iter().map(move |value| case(form, value))))
    };
    let operations = OPERATORS.split(',').flat_map(|operator| {
        let operands = || OPERANDS.split_whitespace();
        operands().flat_map(move |left| {
            operands().map(move |right| format!("<{{{{ ({left} {operator} {right}) | to_json }}}}>"))
        })
    });
    let whole = rows(CASES).map(|case| case.replace('⏎', "\n")).collect();
    [whole, operations.collect(), cross(FORMS, awkward.collect()), cross(ADDRESS_FORMS, addresses.collect())]
        .concat()
}

fn decode(text: &str) -> String {
    let ByteString(bytes) = serde_json::from_value(text.into()).unwrap();
    String::from_utf8(bytes).unwrap()
}

/// `None` for one that fails.
fn through_ansible(files: &Sandbox, count: usize) -> Vec<Option<String>> {
    files.write("play.yaml", PLAY.replace("COUNT", &count.to_string()));
    let output = ansible_playbook(files).arg(files.path("play.yaml")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let results = fs::read_to_string(files.path("results")).unwrap();
    results.lines().map(|line| (line != "!").then(|| decode(line))).collect()
}

fn through_us(host: &Host, case: usize) -> Result<String, String> {
    let environment = [("NODESTRAP_VARS__CASE", &*case.to_string()), ("LC_ALL", "C.UTF-8")];
    let output = host.command("render").envs(environment).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    match output.status.code() {
        Some(0) => Ok(decode(stdout.split("out: x-").nth(1).unwrap().lines().next().unwrap())),
        Some(2) => Err(stderr),
        _ => panic!("case {case}: {stderr}"),
    }
}

#[test]
#[ignore = "needs Python"]
fn every_filter_test_and_method_gives_what_ansible_gives() {
    let (host, templates) = (
        Host::new("vars_files = ['vars.yaml']\napply.it = { path = 'it.yaml', template = true }"),
        templates(),
    );
    let data = "out: x-{{ lookup('template', case ~ '.j2') | b64encode }}";
    host.files.write(
        "it.yaml",
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: it\ndata:\n  {data}\n"),
    );
    host.files.write("vars.yaml", VARIABLES);
    host.files.write("templates/part.j2", "{{ zero }} {{ word }}\n");
    host.files.write("files/part.j2", " {{ zero }} \n");
    for (at, template) in templates.iter().enumerate() {
        host.files.write(&format!("templates/{at}.j2"), template);
    }
    let (theirs, ours) = std::thread::scope(|scope| {
        let theirs = scope.spawn(|| through_ansible(&host.files, templates.len()));
        let ours = Vec::from_iter((0..templates.len()).map(|case| through_us(&host, case)));
        (theirs.join().unwrap(), ours)
    });
    assert_eq!(theirs.len(), templates.len());
    let (mut tally, mut differences) = (BTreeMap::<_, usize>::new(), Vec::new());
    for ((template, theirs), ours) in templates.iter().zip(theirs).zip(ours) {
        *tally.entry(if theirs.is_some() { "renders" } else { "fails" }).or_default() += 1;
        let is_known = KNOWN_TO_DIFFER.iter().any(|start| template.starts_with(start));
        if (theirs.as_ref() != ours.as_ref().ok()) != is_known {
            differences.push(format!(
                "{:?}\n    Ansible: {theirs:?}\n    we: {ours:?}",
                template.split("}}|{{ (").next().unwrap()
            ));
        }
    }
    println!("in Ansible: {tally:?}");
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.join("\n"));
    assert!(tally["renders"] > 2000 && tally["fails"] > 500);
}

/// The names in the source's tables.
fn offered() -> BTreeSet<String> {
    let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/template/library")).unwrap();
    let source = String::from_iter(folder.map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap()));
    let tables = source.split(": Table = &[").skip(1).map(|rest| rest.split("\n];").next().unwrap());
    let name = |row: &str| {
        Some(
            row.strip_prefix("    ")?
                .trim_start_matches(|c: char| c.is_lowercase() || "_!".contains(c))
                .strip_prefix("(\"")?
                .split('"')
                .next()?
                .to_owned(),
        )
    };
    tables.flat_map(|table| table.lines().filter_map(name)).collect()
}

#[test]
fn all_that_is_offered_is_in_the_manual_and_is_compared() {
    let (manual, cases) =
        (include_str!("../../../docs/templates.md"), [FORMS, ADDRESS_FORMS, CASES].concat());
    let used = BTreeSet::from_iter(cases.split(|c: char| c.is_whitespace() || "|().'".contains(c)));
    assert!(offered().len() > 100, "{:?}", offered());
    for name in offered() {
        assert!(manual.contains(&format!("`{name}`")), "the manual lacks {name}");
        assert!(used.contains(name.as_str()), "no case has {name}");
    }
}
