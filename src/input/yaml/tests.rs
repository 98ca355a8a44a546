use serde_json::json;

use super::*;

fn load(text: &str, dialect: Dialect) -> Result<Documents, String> {
    read(text, dialect, &Place::named("f"), &Budget::default()).map_err(|error| error.to_string())
}

fn value(text: &str, dialect: Dialect) -> Value {
    load(text, dialect).unwrap().remove(0).1
}

#[test]
fn scalars_are_read_as_each_tool_reads_them() {
    for (text, kubectl, ansible) in [
        ("0644", json!(420), json!(420)),
        ("0x10", json!(16), json!(16)),
        ("0X10", json!(16), json!("0X10")),
        ("0x-1", json!("0x-1"), json!("0x-1")),
        ("0o7", json!(7), json!("0o7")),
        ("089", json!(89), json!("089")),
        ("1_000", json!(1000), json!(1000)),
        ("1.0", json!(1), json!(1.0)),
        ("-.5", json!(-0.5), json!("-.5")),
        ("1e3", json!(1000), json!("1e3")),
        ("22:22", json!("22:22"), json!(1342)),
        ("80:80", json!("80:80"), json!("80:80")),
        ("y", json!(true), json!("y")),
        ("Off", json!(false), json!(false)),
        ("'0644'", json!("0644"), json!("0644")),
        ("!!str 1", json!("1"), json!("1")),
        ("!!float 1", json!(1), json!(1.0)),
        ("!!binary aGVsbG8=", json!("hello"), json!("hello")),
        ("!!binary aGVsbG9=", json!("hello"), json!("hello")),
        ("{!!merge <<: {b: 1}}", json!({ "b": 1 }), json!({ "b": 1 })),
        ("10.0.0.1", json!("10.0.0.1"), json!("10.0.0.1")),
        ("-inf", json!("-inf"), json!("-inf")),
        ("|\n  no line end", json!("no line end\n"), json!("no line end")),
    ] {
        let read = |dialect| value(&format!("a: {text}"), dialect)["a"].take();
        assert_eq!((read(Dialect::Kubernetes), read(Dialect::Ansible)), (kubectl, ansible), "{text}");
    }
}

#[test]
fn a_merge_key_overrides_earlier_keys_only_for_kubectl() {
    let text = "a: &x {k: 1, l: 1}\nb: {l: 2, <<: [*x, {k: 3}]}";
    assert_eq!(value(text, Dialect::Kubernetes)["b"], json!({"k": 1, "l": 1}));
    assert_eq!(value(text, Dialect::Ansible)["b"], json!({"k": 1, "l": 2}));
}

#[test]
fn documents_keep_their_lines_and_empty_ones_are_skipped() {
    let text = "# c\n---\n---# c\n\u{feff}a: [sh, -c, -]\n---\n%YAML 1.1\n---\nb: \"x\"# c\n---\n# c\n";
    assert_eq!(
        load(text, Dialect::Kubernetes).unwrap(),
        [(4, json!({"a": ["sh", "-c", "-"]})), (8, json!({"b": "x"}))]
    );
    let json = load("\n{\"a\":\n1.0}\n{}", Dialect::Kubernetes).unwrap();
    assert_eq!(json, [(2, json!({"a": 1})), (4, json!({}))]);
}

#[test]
fn depth_through_aliases_counts_too() {
    let text: String = (1..200).map(|n| format!("k{n}: &a{n} [*a{}]\n", n - 1)).collect();
    let error = load(&format!("k0: &a0 x\n{text}"), Dialect::Ansible).unwrap_err();
    assert!(error.contains("limit of 100 levels"), "{error}");
}

#[test]
fn errors_give_the_line_and_quote_nothing() {
    for text in [
        "b: *hunter2",
        "b: hunter2: x",
        "b: \"\\qhunter2\"",
        "b: {{ hunter2 }}",
        "b: !hunter2!x y",
        "b: @hunter2",
        "b: !!int hunter2",
        "b: !!binary hunter2",
        "b: !!binary /w==",
    ] {
        let error = load(&format!("a: 1\n{text}"), Dialect::Kubernetes).unwrap_err();
        assert!(error.starts_with("f:2: ") && !error.contains("hunter2") && !error.contains('@'), "{error}");
    }
}

#[test]
fn a_no_break_space_is_named_where_it_stands_for_a_plain_one() {
    for text in ["~~b: 1", " b:~1", " b:~1\n c: 2", " -~1", " b: true~", " b: 1~# c", " b~: 1", " b: ~1"] {
        let error = load(&format!("a:\n{}", text.replace('~', "\u{a0}")), Dialect::Kubernetes).unwrap_err();
        assert!(error.starts_with("f:2: ") && error.contains("no-break space"), "{text}: {error}");
    }
    for text in ["Bonjour\u{a0}!", "10\u{a0}km", "It ends so.\u{a0}"] {
        assert_eq!(value(&format!("a: {text}"), Dialect::Kubernetes), json!({ "a": text }));
    }
}

#[test]
fn what_the_two_versions_of_yaml_read_differently_is_refused() {
    for text in
        ["[a, b:]", "{a:, b: 1}", "{?a: 1}", "b\u{2028}c", "'b \u{2028}c'", "\"b\u{85}c\"", "|\n b\u{2029}"]
    {
        let error = load(&format!("a: {text}"), Dialect::Kubernetes).unwrap_err();
        assert!(error.contains("quotes"), "{text}: {error}");
    }
    for text in ["1 # b\u{2028}c: 2", "1\n# b\u{85}c: 2\nd: 3", "&x:b c", "[&x?b c]"] {
        let error = load(&format!("a: {text}"), Dialect::Kubernetes).unwrap_err();
        assert!(
            error.contains("quotes") && error.starts_with("f:2") == text.contains('\n'),
            "{text}: {error}"
        );
    }
    assert_eq!(
        value("a: &b-1 c # &d:e\u{2028}\nf: '&g:h'", Dialect::Kubernetes),
        json!({ "a": "c", "f": "&g:h" })
    );
    let taken = value("?a: ['b\u{2028}c', \"\\N\", {d: }]", Dialect::Kubernetes);
    assert_eq!(taken, json!({ "?a": ["b\u{2028}c", "\u{85}", { "d": null }] }));
}
