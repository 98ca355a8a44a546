//! The imported configuration as commented TOML.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use toml::Value;

use super::intent::{Infra, Intent, Rule};
use crate::input::text;
use crate::scheduling::label::LabelMap;

fn list<'a>(items: impl IntoIterator<Item = &'a String>) -> Value {
    items.into_iter().map(String::as_str).collect::<Vec<_>>().into()
}

fn map(labels: &LabelMap) -> Value {
    labels.to_map().into()
}

pub fn config(Intent { playbook, untaint, untaints_all, infra, rules }: &Intent, source: &Path) -> String {
    let mut blocks = vec![format!(
        "# Imported from {}, an inventory for {playbook}.\n\
         # The same file serves every control-plane node. Compare its node names with\n\
         # `kubectl get nodes`, and try it with `nodestrap plan`.",
        text::one_line(&source.to_string_lossy())
    )];
    blocks.push(match untaint.as_slice() {
        [] => "# No host is untainted.\n[untaint]\nenabled = false".into(),
        _ if *untaints_all => {
            "# The playbook untaints every control-plane node.\n[untaint]\nenabled = true".into()
        }
        names => format!(
            "# The control-plane hosts that the playbook would untaint.\n[untaint]\nnames = {}",
            list(names)
        ),
    });
    blocks.push(match infra {
        None => "# The inventory has no infra node that can take pods.\n[infra]\nenabled = false".into(),
        Some(Infra { labels, names, tolerate }) => {
            let labels = map(labels);
            let names = list(names);
            let mut block = format!(
                "# Each is labelled once it is schedulable.\n[infra]\nlabels = {labels}\nnames = {names}"
            );
            if !tolerate.is_empty() {
                block += &format!("\n# The inventory taints them itself.\ntolerate = {}", list(tolerate));
            }
            block
        }
    });
    let mut used = BTreeSet::new();
    let mut last_numbers = BTreeMap::new();
    for Rule { names, labels, taints } in rules {
        // Named after its first node, which a later import of the same inventory will repeat.
        let first = names.first().map_or("", String::as_str);
        let base: String = first.replace('.', "-").chars().take(55).collect();
        let mut name = base.clone();
        let number = last_numbers.entry(base.clone()).or_insert(1);
        while !used.insert(name.clone()) {
            *number += 1;
            name = format!("{base}-{number}");
        }
        let mut block = format!("[nodes.{name}]\nnames = {}", list(names));
        block.extend((!labels.is_empty()).then(|| format!("\nlabels = {}", map(labels))));
        block.extend((!taints.is_empty()).then(|| format!("\ntaints = {}", list(taints))));
        blocks.push(block);
    }
    blocks.join("\n\n")
}
