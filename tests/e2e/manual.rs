//! The examples and links in the README, the manual and the shipped configuration.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::lab::*;

fn pages() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    docs.filter(|path| path.extension().unwrap() == "md").chain([root.join("README.md")]).collect()
}

pub fn examples() -> Vec<String> {
    let shipped = include_str!("../../config/config.toml").lines();
    let shipped = shipped
        .map(|line| line.strip_prefix('#').filter(|line| !line.starts_with([' ', ':'])).unwrap_or(line));
    let mut examples = vec![shipped.collect::<Vec<_>>().join("\n")];
    for page in pages() {
        let text = fs::read_to_string(page).unwrap();
        examples
            .extend(text.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()));
    }
    assert!(examples.len() >= 6 && examples[0].contains("\n[tolerate.sdn]"));
    examples
}

#[test]
fn every_example_is_a_valid_configuration() {
    for example in examples() {
        let host = Host::new(&example)
            .with_env("PATH", &format!("{}:{}", HELM_4.folder(), V1_34.program("").display()));
        host.files.write("charts/cilium/Chart.yaml", "name: cilium\nversion: 1.0.0");
        host.files.write("cilium.yaml", "");
        host.files.write("overlays/edge/kustomization.yaml", "configMapGenerator: [{name: edge}]");
        host.files.write("manifests/cni.yaml", include_str!("../fixtures/plugin.yaml"));
        host.files.write("patches/coredns.yaml", "data: {Corefile: '. { forward . 192.0.2.1 }'}");
        host.files.write("site.yaml", "site: lyon-3");
        host.run("check").exits(0);
    }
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
                        .replace(['`', '[', ']', '.', '\''], "")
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
    let is_code = |word: &&str| !word.is_empty() && word.chars().all(|c| c.is_ascii_lowercase() || c == '-');
    let in_source: BTreeSet<_> =
        include_str!("../../src/graph/wording.rs").split('"').filter(is_code).collect();
    let rows = include_str!("../../docs/reasons.md").lines();
    let in_manual: BTreeSet<_> = rows.filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
    assert!(in_source.len() > 30);
    assert_eq!(in_manual, in_source);
}
