//! The examples and links in the README, the manual and the shipped configuration.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::lab::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn pages() -> Vec<PathBuf> {
    let root = Path::new(ROOT);
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    docs.filter(|path| path.extension().unwrap() == "md")
        .chain(["README.md", "examples/README.md"].map(|page| root.join(page)))
        .collect()
}

/// The fenced blocks of every page, each with its language.
fn all_blocks() -> Vec<(String, String)> {
    let text = String::from_iter(pages().iter().map(|page| fs::read_to_string(page).unwrap()));
    let blocks = text.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    blocks.map(|(language, block)| (language.into(), block.into())).collect()
}

fn blocks(language: &str) -> Vec<String> {
    let found =
        Vec::from_iter(all_blocks().into_iter().filter(|block| block.0 == language).map(|block| block.1));
    assert!(!found.is_empty(), "no block of {language}");
    found
}

/// Whether its lines stand in that order in a file that a guest boots with.
fn is_booted(block: &str) -> bool {
    let files =
        ["tests/kubeadm/user-data", "tests/kubeadm/site/config.toml", "systemd/after-nodestrap.service"];
    files.iter().any(|file| {
        let text = fs::read_to_string(Path::new(ROOT).join(file)).unwrap();
        let mut lines = text.lines();
        block.lines().all(|line| lines.any(|other| other == line))
    })
}

fn is_playbook(block: &str) -> bool {
    block.starts_with("- hosts:")
}

pub fn examples() -> Vec<String> {
    let shipped = include_str!("../../config/config.toml").lines();
    let shipped = shipped
        .map(|line| line.strip_prefix('#').filter(|line| !line.starts_with([' ', ':'])).unwrap_or(line));
    let mut examples = vec![shipped.collect::<Vec<_>>().join("\n")];
    examples.extend(blocks("toml"));
    assert!(examples.len() >= 6 && examples[0].contains("\n[tolerate.sdn]"));
    examples
}

#[test]
fn every_example_is_a_valid_configuration() {
    for example in examples() {
        let host = Host::new(&example)
            .with_env("PATH", &format!("{}:{}", HELM_4.folder(), V1_34.program("").display()));
        host.files.write("charts/cilium/Chart.yaml", "name: cilium\nversion: 1.0.0");
        host.files.write("cilium.yaml", "\n");
        host.files.write("overlays/edge/kustomization.yaml", "configMapGenerator: [{name: edge}]");
        host.files.write("manifests/cni.yaml", include_str!("../fixtures/plugin.yaml"));
        host.files.write("patches/coredns.yaml", "data: {Corefile: '. { forward . 192.0.2.1 }'}");
        host.files.write("network.yaml.j2", include_str!("../kubeadm/site/network.yaml.j2"));
        host.files.write("site.yaml", "{site: lyon-3, mtu: 1410, storage: local}");
        host.files.write("storage-local.yaml", configmap("storage").to_string());
        host.run("check").exits(0);
    }
}

#[test]
fn every_other_file_that_is_shown_is_booted_or_loads() {
    let languages = BTreeSet::from_iter(all_blocks().into_iter().map(|(language, _)| language));
    assert_eq!(
        Vec::from_iter(languages),
        ["console", "ini", "json", "mermaid", "rust", "sh", "toml", "yaml"]
    );
    assert!(blocks("ini").iter().all(|unit| is_booted(unit)));
    assert!(blocks("json").iter().all(|json| json.parse::<serde_json::Value>().is_ok()));
    let walk_through = include_str!("../../docs/walk-through.md");
    assert!(blocks("toml").iter().any(|config| walk_through.contains(config) && is_booted(config)));
    for manifest in blocks("yaml").iter().filter(|block| !is_playbook(block) && !is_booted(block)) {
        let host = Host::new("apply.example = { path = 'example.yaml', template = true }");
        host.files.write("example.yaml", manifest);
        host.files.write("pull-secret.json", "{}");
        host.run("render").exits(0).says(&["kind: "]);
    }
}

#[test]
fn the_code_that_is_shown_is_in_the_source() {
    let squeeze = |text: &str| String::from_iter(text.split_whitespace());
    let files = ["steps/absent.rs", "steps/mod.rs", "config/tables.rs", "config/settings.rs"];
    let source = files.map(|file| fs::read_to_string(format!("{ROOT}/src/{file}")).unwrap()).concat();
    for block in blocks("rust") {
        assert!(squeeze(&source).contains(&squeeze(&block)), "{block}");
    }
}

#[test]
#[ignore = "make test-extra"]
fn every_playbook_is_one_to_ansible() {
    let files = Sandbox::new();
    let plays = String::from_iter(blocks("yaml").into_iter().filter(|block| is_playbook(block)));
    files.write("site.yaml", "site: lyon-3");
    let play = files.write("play.yaml", plays);
    let output = ansible_playbook(&files).arg("--syntax-check").arg(play).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn every_command_that_is_shown_takes_its_arguments() {
    let sessions = blocks("console").concat();
    let typed = String::from_iter(sessions.split_inclusive('\n').filter_map(|line| line.strip_prefix("$ ")));
    let (script, mut checked) = (typed + &blocks("sh").concat(), 0);
    assert!(Command::new("sh").args(["-n", "-c", &script]).status().unwrap().success());
    for command in script.lines().flat_map(|line| line.split(['#', '>']).next().unwrap().split('|')) {
        match Vec::from_iter(command.split_whitespace()).as_slice() {
            ["make", target] => assert_has(include_str!("../../Makefile"), &[&format!("\n{target}:")]),
            ["nodestrap", args @ ..] => {
                let output = Command::new(Host::binary()).args(args).arg("--help").output().unwrap();
                assert!(output.status.success(), "{command}");
            }
            _ => continue,
        }
        checked += 1;
    }
    assert!(checked > 15);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut links = 0;
    for page in pages() {
        for link in
            fs::read_to_string(&page).unwrap().split("](").skip(1).map(|rest| rest.split(')').next().unwrap())
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let text = fs::read_to_string(page.with_file_name(file))
                .unwrap_or_else(|error| panic!("{link}: {error}"));
            let mut headings = text.lines().filter_map(|line| line.strip_prefix('#')?.split_once(' '));
            assert!(
                anchor.is_empty()
                    || headings.any(|(_, title)| title
                        .to_lowercase()
                        .replace(' ', "-")
                        .replace(['`', '[', ']', '.', ',', '/', '\''], "")
                        == anchor),
                "{link}"
            );
            links += 1;
        }
    }
    assert!(links >= 10);
}

#[test]
fn the_manual_lists_every_code_of_a_reason() {
    // A reason is built by `KIND.reason("CODE", ...)`. Those for failed requests are rows of `(KIND, "CODE", ...)`.
    let pattern =
        fancy_regex::Regex::new(r#"(?:\.reason\(|\(\s*(?:Failed|Fatal|Rejected),)\s*"([a-z-]+)""#).unwrap();
    let files = glob::glob(concat!(env!("CARGO_MANIFEST_DIR"), "/src/**/*.rs")).unwrap().map(Result::unwrap);
    let source = String::from_iter(
        files.filter(|file| !file.ends_with("tests.rs")).map(|file| std::fs::read_to_string(file).unwrap()),
    );
    let in_source: BTreeSet<_> =
        pattern.captures_iter(&source).map(|found| found.unwrap().get(1).unwrap().as_str()).collect();
    let rows = include_str!("../../docs/reasons.md").lines();
    let in_manual: BTreeSet<_> = rows.filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
    assert!(in_source.len() > 30);
    assert_eq!(in_manual, in_source);
}
