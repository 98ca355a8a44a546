//! The stream of YAML that Helm renders from a chart, and stores as a release's manifest.

use serde_json::Value;

use super::source::Manifest;
use crate::input::{Budget, Place, yaml};
use crate::template;

/// What a rewrite has done to one object.
#[derive(Clone, Copy, PartialEq)]
pub enum Edit {
    Kept,
    Changed,
    Removed,
}

/// Helm too splits at each line that starts with three dashes, before it parses anything.
pub fn documents(stream: &str) -> impl Iterator<Item = &str> {
    stream.strip_prefix("---").unwrap_or(stream).split("\n---")
}

/// The objects of one document, which may be a List or only comments. It is `None` if it cannot be read.
pub fn objects(document: &str, namespace: &str, place: &Place) -> Option<Vec<Manifest>> {
    let mut objects = Vec::new();
    for (_, mut body) in yaml::published(&format!("{document}\n"), place, &Budget::default()).ok()? {
        let is_list = body.get("kind").and_then(Value::as_str).is_some_and(|kind| kind.ends_with("List"));
        let bodies = match body.get_mut("items").filter(|_| is_list).map(Value::take) {
            Some(Value::Array(items)) => items,
            Some(_) => Vec::new(),
            None => vec![body],
        };
        for body in bodies {
            objects.push(Manifest::of_chart(place, body, namespace).ok()?);
        }
    }
    Some(objects)
}

/// All that can be read of a stream.
pub fn all_objects(stream: &str, namespace: &str, place: &Place) -> impl Iterator<Item = Manifest> {
    documents(stream).filter_map(|document| objects(document, namespace, place)).flatten()
}

/// A document in which `edit` keeps every object stays as it is, byte for byte.
pub fn rewrite(
    stream: &str,
    namespace: &str,
    edit: impl Fn(&mut Manifest) -> Result<Edit, String>,
) -> Result<String, String> {
    let mut output = String::new();
    for document in documents(stream) {
        let mut objects = objects(document, namespace, &Place::named("the chart")).unwrap_or_default();
        let edits = objects.iter_mut().map(&edit).collect::<Result<Vec<_>, _>>()?;
        if edits.iter().all(|edit| *edit == Edit::Kept) {
            output.push_str(&format!("---\n{}\n", document.strip_prefix('\n').unwrap_or(document)));
            continue;
        }
        let source = document.lines().find(|line| line.starts_with("# Source: "));
        let source = source.map(|line| format!("{line}\n")).unwrap_or_default();
        for (object, _) in objects.iter().zip(edits).filter(|(_, edit)| *edit != Edit::Removed) {
            output.push_str(&format!("---\n{source}{}", template::to_yaml(&object.body)?));
        }
    }
    Ok(output)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewrite_touches_only_the_documents_that_it_edits() {
        let map = |name| format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}");
        let kept = format!(
            "---\n# Source: a\n{}\ndata: |\n  text\n---\n[unreadable\n",
            "apiVersion: v1\nkind: X\nmetadata: {name: a}"
        );
        let stream = format!(
            "{kept}---\n# Source: b\n{{kind: List, items: [{}, {}]}}\n---\n{}",
            map("b"),
            map("gone"),
            map("gone")
        );
        let edit = |object: &mut Manifest| Ok(if object.name == "gone" { Edit::Removed } else { Edit::Kept });
        let expected =
            format!("{kept}---\n# Source: b\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: b\n");
        assert_eq!(rewrite(&stream, "default", edit).unwrap(), expected);
    }

    #[test]
    fn an_object_that_only_helm_would_take_is_read_as_it_is() {
        let document = "apiVersion: v1\nkind: Pod\nmetadata: {name: a, labels: {x: old, x: new}}
spec: {containers: [{name: c, env: [{name: A, value: one}, {name: A, value: two}]}]}";
        let body = objects(document, "default", &Place::named("a test")).unwrap().remove(0).body;
        assert_eq!(body["metadata"]["labels"]["x"], "new");
        assert_eq!(body["spec"]["containers"][0]["env"][1]["value"], "two");
    }
}
