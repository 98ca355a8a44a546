//! Why `kubectl kustomize` failed. It quotes objects, patches and literals in its errors, and any of them
//! may be a Secret's. So our message is built from safe parts.

use crate::input::text;

/// Such as `Secret.v1.[noGrp]/name.[noNs]`.
const RESOURCE_ID: &str = r"(\w+)\.[^/\s]+/([a-z0-9.:-]+)\.[\w\[\]-]+";
/// Patterns of Kustomize's messages, each with ours. What a group captures is a name, and never a value.
const MESSAGE_PATTERNS: [(&str, &str); 17] = [
    (r"MalformedYAMLError: yaml: line (\d+):", "line $1 is no valid YAML"),
    (r"MalformedYAMLError|: yaml: ", "it is no valid YAML"),
    (r"missing (kind|metadata\.name) in object", "an object is missing $1"),
    (r"already registered id: OBJECT", "$1 $2 is there twice"),
    (r"no matches for Id OBJECT", "a patch is for $1 $2, which is not among the resources"),
    (r"^trouble configuring builtin (\w+)", "the settings for $1 are not valid"),
    (r"unable to parse SM or JSON patch", "a patch is neither a strategic merge patch nor a JSON patch"),
    (r"(add|remove|replace) operation does not apply", "the path of a JSON patch's $1 is not in its object"),
    (r"^loading KV pairs: literal sources", "one of a generator's literal sources is not KEY=VALUE"),
    (r"illegally repeats the key", "a generator has one key twice"),
    (r"does not exist; cannot merge or replace", "a generator has nothing to merge into or replace"),
    (r"security; file '([^']+)' is not in or below", "$1 lies outside the overlay's folder"),
    (r"lstat (\S+): no such file or directory", "$1 does not exist"),
    (r"^loading KV pairs: (env|file) source", "one of a generator's $1 files is not valid"),
    (
        r"^invalid Kustomization: json: unknown field",
        "the kustomization has a field that Kustomize does not know",
    ),
    (r"^invalid Kustomization|cannot unmarshal", "a field of the kustomization has the wrong type"),
    (r"(kustomization\.yaml is empty|cycle detected)", "$1"),
];

pub fn cause(complaint: &str) -> String {
    let message = complaint.lines().find(|line| !line.starts_with("# Warning")).unwrap_or_default();
    let message = message.trim_start_matches("error: ").trim_start_matches("Error: ");
    // Kustomize names the files on its way before it quotes any of them.
    let way = message.split(['{', '[', '`']).next().unwrap_or_default();
    let file = text::rewrite(way, r".*resources from '([\w./-]+)'", "$1: ").unwrap_or_default();
    let known = MESSAGE_PATTERNS
        .into_iter()
        .find_map(|(pattern, ours)| text::rewrite(message, &pattern.replace("OBJECT", RESOURCE_ID), ours));
    let cause = known.as_deref().unwrap_or("it failed with a message that we do not know");
    format!("{file}{cause} (render --show-secrets has the whole message)")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_error_of_kustomize_gives_its_file_and_cause_and_no_value() {
        let within = "error: accumulating resources: accumulation err='accumulating resources from 'a.yaml':";
        for (said, shown) in [
            (
                format!("{within} lstat /k/a.yaml: no such file or directory'"),
                "a.yaml: /k/a.yaml does not exist",
            ),
            (format!("{within} missing kind in object {{hunter2}}'"), "a.yaml: an object is missing kind"),
            (
                format!("{within} MalformedYAMLError: yaml: line 3: hunter2"),
                "a.yaml: line 3 is no valid YAML",
            ),
            (
                "error: no matches for Id Secret.v1.[noGrp]/a.b.[noNs]; hunter2".into(),
                "a patch is for Secret a.b, which is not among the resources",
            ),
            (
                "error: configmap s illegally repeats the key `hunter2`".into(),
                "a generator has one key twice",
            ),
            ("# Warning: old\nerror: hunter2".into(), "it failed with a message that we do not know"),
        ] {
            assert_eq!(cause(&said).split(" (render").next(), Some(shown));
        }
    }
}
