//! Node rules that are certain to undo each other, `untaint` or `infra`. Those that depend on the nodes
//! are caught in the run. An imported inventory can have thousands, so none is compared with every other.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;

use super::{Origins, Settings};
use crate::input::InputError;
use crate::scheduling::rules::{Rule, Target};

/// Two rules that share one of these are certain to cover the same node.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Ground<'a> {
    ThisNode,
    Node(&'a str),
    Selector(String),
}

fn grounds(rule: &Rule) -> Vec<Ground<'_>> {
    match &rule.target {
        Target::ThisNode => vec![Ground::ThisNode],
        Target::Names(names) => names.iter().map(|name| Ground::Node(name)).collect(),
        Target::Selector(selector) => vec![Ground::Selector(selector.to_string())],
    }
}

pub fn check(settings: &Settings, origins: &Origins) -> Result<(), InputError> {
    let rules = settings.rules().rules;
    let rivals = rivals(&rules);
    let circling = circling(&rules);
    for rule in &rules {
        let mut others = rivals.get(&*rule.step).into_iter().flat_map(BTreeMap::values).chain([&rule]);
        let opposed = others.find_map(|other| {
            let what = rule.opposed_by(other)?;
            let other = &other.step;
            Some(format!("sets the {what}, which {other} removes or sets differently on the same node"))
        });
        let circles = || {
            let cause =
                "changes a label that its own selector depends on, so nodes would slip in and out of it";
            (rule.steers(rule) || circling.contains(&*rule.step)).then(|| cause.into())
        };
        if let Some(cause) = opposed.or_else(|| against_built_in(rule, settings)).or_else(circles) {
            return Err(origins.of(&[&rule.step]).error(format!("{} {cause}", rule.step)));
        }
    }
    Ok(())
}

/// For each rule, by its step, those that may oppose it: they share a node, and want something else for one
/// of its keys. Of several that want the same, the first stands for all.
fn rivals(rules: &[Rule]) -> BTreeMap<&str, BTreeMap<&str, &Rule>> {
    let mut sharing = BTreeMap::<_, Vec<_>>::new();
    for (at, rule) in rules.iter().enumerate() {
        grounds(rule).into_iter().for_each(|ground| sharing.entry(ground).or_default().push(at));
    }
    let mut rivals = BTreeMap::<_, BTreeMap<_, _>>::new();
    for group in BTreeSet::from_iter(sharing.into_values().filter(|group| group.len() > 1)) {
        let mut by_key = BTreeMap::<_, BTreeMap<_, _>>::new();
        for rule in group.iter().filter_map(|&at| rules.get(at)) {
            for (key, wish) in wishes(rule) {
                by_key.entry(key).or_default().entry(wish).or_insert(rule);
            }
        }
        for wishes in by_key.values() {
            // If more than a few set the key, two of the first few oppose each other.
            let setters = wishes.iter().filter(|((is_removal, _), _)| !is_removal).take(4);
            for (_, setter) in setters {
                let others = wishes.values().map(|other| (&*other.step, *other));
                rivals.entry(&*setter.step).or_default().extend(others);
            }
        }
    }
    rivals
}

/// Each label key or taint key, with whether the rule removes it, and the rest of what it says.
fn wishes(rule: &Rule) -> impl Iterator<Item = ((&str, &str), (bool, String))> {
    let labels = rule.labels.iter().map(|(key, value)| (("label", &**key), (false, value.clone())));
    let taints = rule.taints.iter().map(|taint| (("taint", &*taint.key), (false, taint.to_string())));
    let gone_labels = rule.remove_labels.iter().map(|key| (("label", &**key), (true, String::new())));
    let gone_taints =
        rule.remove_taints.iter().map(|taint| (("taint", &*taint.key), (true, taint.to_string())));
    labels.chain(taints).chain(gone_labels).chain(gone_taints)
}

/// The steps of the rules that steer each other in a circle, through the label keys of their selectors.
fn circling(rules: &[Rule]) -> BTreeSet<&str> {
    let mut graph = DiGraphMap::<(bool, &str), ()>::new();
    for rule in rules {
        let Target::Selector(selector) = &rule.target else { continue };
        let step = (true, &*rule.step);
        let changed =
            rule.labels.keys().map(String::as_str).chain(rule.remove_labels.iter().map(|key| &**key));
        graph.extend(changed.map(|key| (step, (false, key))));
        graph.extend(selector.0.iter().map(|requirement| ((false, &*requirement.key), step)));
    }
    let circles = kosaraju_scc(&graph).into_iter().map(|mut circle| {
        circle.retain(|(is_step, _)| *is_step);
        circle
    });
    circles.filter(|steps| steps.len() > 1).flatten().map(|(_, step)| step).collect()
}

fn against_built_in(rule: &Rule, Settings { untaint, infra, .. }: &Settings) -> Option<String> {
    let names_one_of =
        |names: &BTreeSet<_>| matches!(&rule.target, Target::Names(ours) if !ours.is_disjoint(names));
    let is_untainted =
        if untaint.names.is_empty() { rule.target == Target::ThisNode } else { names_one_of(&untaint.names) };
    if let Some(taint) =
        rule.taints.iter().find(|taint| untaint.enabled && is_untainted && untaint.removes(&taint.key))
    {
        return Some(format!("sets the taint {taint}, which untaint removes"));
    }
    let undoes = |(key, value): &(&String, &String)| {
        rule.removes_label(key)
            || (names_one_of(&infra.names) && rule.labels.get(key).is_some_and(|other| other != *value))
    };
    let (key, _) = infra.labels.iter().find(undoes).filter(|_| infra.enabled)?;
    Some(format!("removes or changes the label {key}, which infra sets"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `check` must find, by comparing each rule with every other.
    fn has_conflict(rules: &[Rule]) -> bool {
        let pairs = || rules.iter().flat_map(|one| rules.iter().map(move |other| (one, other)));
        let overlap = |one, other| grounds(one).iter().any(|ground| grounds(other).contains(ground));
        let steering =
            pairs().filter(|(one, other)| one.steers(other)).map(|(one, other)| (&*one.step, &*other.step));
        petgraph::algo::is_cyclic_directed(&DiGraphMap::<_, ()>::from_edges(steering))
            || pairs().any(|(one, other)| overlap(one, other) && one.opposed_by(other).is_some())
    }

    #[test]
    fn the_conflict_check_finds_what_comparing_all_pairs_finds() {
        let targets = [
            "",
            "names = ['n']",
            "names = ['n', 'm']",
            "names = ['m']",
            "selector = 'a'",
            "selector = 'b=1'",
        ];
        let labels =
            ["", "", "", "labels = 'a=1'", "labels = 'a=2'", "labels = 'b=1'", "remove_labels = ['b']"];
        let taints = [
            "",
            "",
            "taints = ['a=1:NoSchedule']",
            "taints = ['a:NoSchedule']",
            "taints = ['a:NoExecute']",
            "remove_taints = ['a=1']",
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        let mut refused = 0;
        for _ in 0..1000 {
            let count = rng.usize(1..7);
            let mut pick = |lines: &[&'static str]| rng.choice(lines).unwrap().to_owned();
            let rule = |number| {
                format!("[nodes.r{number}]\n{}\n{}\n{}\n", pick(&targets), pick(&labels), pick(&taints))
            };
            let source = String::from_iter((0..count).map(rule));
            let settings: Settings = toml::from_str(&source).unwrap();
            let is_refused = check(&settings, &Origins::default()).is_err();
            assert_eq!(is_refused, has_conflict(&settings.rules().rules), "{source}");
            refused += usize::from(is_refused);
        }
        assert!((200..800).contains(&refused), "{refused}");
    }
}
