//! Seeded YAML, read by nodestrap and by the real kubectl.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;

use crate::lab::*;

/// The objects that kubectl makes of the files in a folder, by name. It passes over those that it refuses.
fn read_by_kubectl(files: &Sandbox, folder: &str) -> BTreeMap<String, Value> {
    let mut command = Command::new(V1_34.program("kubectl"));
    command.env_clear().args(["annotate", "--local", "--output=json", "seen=", "--filename"]);
    let output = command.arg(files.path(folder)).output().unwrap().stdout;
    let objects = serde_json::Deserializer::from_slice(&output).into_iter::<Value>().map(Result::unwrap);
    objects.map(|object| (object["metadata"]["name"].as_str().unwrap().into(), object)).collect()
}

/// Returns what kubectl and nodestrap make of each. Ours is what kubectl reads from `render`.
fn read_by_both(texts: &[String]) -> Vec<[Option<Value>; 2]> {
    let host = Host::new("apply.a.path = 'sample.yaml'");
    for (number, text) in texts.iter().enumerate() {
        host.files.write(&format!("theirs/{number}.yaml"), text);
        host.files.write("sample.yaml", text);
        let output = host.command("render").output().unwrap();
        assert!(matches!(output.status.code(), Some(0 | 2)), "{text}");
        host.files.write(&format!("ours/{number}.yaml"), output.stdout);
    }
    let mut read = ["theirs", "ours"].map(|folder| read_by_kubectl(&host.files, folder));
    (0..texts.len())
        .map(|number| read.each_mut().map(|objects| objects.remove(&format!("n{number}"))))
        .collect()
}

#[test]
fn seeded_documents_are_read_as_kubectl_reads_them() {
    let texts = Vec::from_iter((0..1200).map(|seed| Writer::new(seed).manifest(&format!("n{seed}"))));
    let (mut differences, mut taken) = (Vec::new(), 0);
    for (text, [theirs, ours]) in texts.iter().zip(read_by_both(&texts)) {
        taken += usize::from(theirs.is_some());
        if theirs != ours {
            let [theirs, ours] = [theirs, ours].map(|object| object.unwrap_or_default()["spec"].take());
            differences.push(format!("{text}\nkubectl: {theirs}\nours:    {ours}"));
        }
    }
    differences.sort_by_key(String::len);
    assert!(
        differences.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        differences[..differences.len().min(12)].join("\n\n")
    );
    assert!((1000..1190).contains(&taken), "kubectl took {taken}");
}

#[test]
fn the_differences_that_the_manual_lists_are_there() {
    let only_kubectl = [
        "a:\u{a0}b",
        "!!binary /w==",
        "\"a\u{85}b\"",
        "a\u{2028}",
        "[a:]",
        "{?a: b}",
        "[a,\n\tb]",
        "!a[ b",
        "!!a!b c",
    ];
    let only_ours = [".inf", ".nan", "{~: a}", "{18446744073709551615: a}", "{: a}"];
    let specs = only_kubectl.iter().chain(&only_ours).zip(0..);
    let object = |number, spec| {
        format!("apiVersion: a/v1\nkind: A\nmetadata: {{name: n{number}}}\nspec:\n  a: {spec}\n")
    };
    let mut texts = Vec::from_iter(specs.map(|(spec, number)| object(number, *spec)));
    for start in ["%YAML 1.1\n---\n", "--- !!map\n", "---#\n", "---\n\u{feff}"] {
        texts.push(format!("{start}{}", object(texts.len(), "b")));
    }
    for (number, [theirs, ours]) in read_by_both(&texts).into_iter().enumerate() {
        // With the mark as a part of its first key, it has no apiVersion.
        let is_theirs = theirs.is_some_and(|object| object["apiVersion"] == "a/v1");
        let is_listed_as_theirs = number < only_kubectl.len();
        assert_eq!(
            (is_theirs, ours.is_some()),
            (is_listed_as_theirs, !is_listed_as_theirs),
            "{}",
            texts[number]
        );
    }
}
