//! Steps in the order of their dependencies.

use std::collections::BTreeSet;

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;

use super::step::{self, Role, Step};
use crate::input::text;

/// A step with its name and its place in the graph.
pub struct Entry {
    pub name: String,
    pub after: Vec<String>,
    /// The goal does not wait for it.
    pub optional: bool,
    pub role: Role,
    pub(super) step: Box<dyn step::AnyStep>,
    /// Everything that it depends on, directly or not, as positions in the graph.
    pub(super) ancestors: BTreeSet<usize>,
}

impl Entry {
    pub fn new<S: Step>(name: &str, after: &[&str], step: S) -> Self {
        Self {
            name: name.to_owned(),
            after: after.iter().map(ToString::to_string).collect(),
            optional: false,
            role: S::ROLE,
            step: Box::new(step),
            ancestors: BTreeSet::new(),
        }
    }

    /// With the user's own ordering.
    pub fn placed(mut self, after: &[String], optional: bool) -> Self {
        self.after.extend_from_slice(after);
        Self { optional, ..self }
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum GraphError {
    #[error("{step} comes after {missing:?}, which is no step; the steps are {known}")]
    Unknown { step: String, missing: String, known: String },
    #[error("these steps wait for each other in a cycle: {}", .0.join(", "))]
    Cycle(Vec<String>),
}

/// Steps in an order in which each follows its dependencies.
pub struct Graph(pub(super) Vec<Entry>);

impl Graph {
    /// Keeps the given order as far as the dependencies allow.
    pub fn new(mut entries: Vec<Entry>) -> Result<Self, GraphError> {
        for entry in &entries {
            if let Some(missing) =
                entry.after.iter().find(|&name| entries.iter().all(|other| other.name != *name))
            {
                let known = text::join(entries.iter().map(|entry| &entry.name), ", ");
                return Err(GraphError::Unknown {
                    step: entry.name.clone(),
                    missing: missing.clone(),
                    known,
                });
            }
        }
        let mut ordered: Vec<Entry> = Vec::new();
        while !entries.is_empty() {
            let placed = |name: &String| ordered.iter().any(|entry| entry.name == *name);
            let next = entries
                .iter()
                .position(|entry| entry.after.iter().all(placed))
                .ok_or_else(|| cycle(&entries))?;
            let mut entry = entries.remove(next);
            for (at, parent) in
                ordered.iter().enumerate().filter(|(_, parent)| entry.after.contains(&parent.name))
            {
                entry.ancestors.extend(parent.ancestors.iter().copied().chain([at]));
            }
            ordered.push(entry);
        }
        Ok(Self(ordered))
    }

    pub fn entries(&self) -> &[Entry] {
        &self.0
    }

    /// The positions of the step's dependencies, less those that the others imply.
    pub fn parents<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = usize> + 'a {
        let implied = |at: &usize| {
            entry
                .ancestors
                .iter()
                .filter_map(|&other| self.0.get(other))
                .any(|other| other.ancestors.contains(at))
        };
        entry.ancestors.iter().copied().filter(move |at| !implied(at))
    }
}

/// Names only the steps on a cycle, not those that merely wait behind one.
fn cycle(stuck: &[Entry]) -> GraphError {
    let edges =
        stuck.iter().flat_map(|entry| entry.after.iter().map(|name| (entry.name.as_str(), name.as_str())));
    let graph = DiGraphMap::<_, ()>::from_edges(edges);
    let looped =
        |group: &Vec<&str>| group.len() > 1 || group.iter().any(|name| graph.contains_edge(name, name));
    let mut names: Vec<_> =
        tarjan_scc(&graph).into_iter().find(looped).into_iter().flatten().map(str::to_owned).collect();
    names.sort();
    GraphError::Cycle(names)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::{Decision, Reason, StepContext};

    #[derive(Clone)]
    struct Idle;

    impl Step for Idle {
        async fn decide(&self, _: &StepContext) -> Result<Decision, Reason> {
            Ok(Decision::Holds(String::new()))
        }
    }

    fn order(steps: &[(&str, &[&str])]) -> Result<String, GraphError> {
        let graph = Graph::new(steps.iter().map(|(name, after)| Entry::new(name, after, Idle)).collect())?;
        Ok(text::join(
            graph.entries().iter().map(|entry| format!("{}{:?}", entry.name, entry.ancestors)),
            " ",
        ))
    }

    #[test]
    fn steps_follow_their_dependencies_and_otherwise_the_given_order() {
        assert_eq!(
            order(&[("d", &["c"]), ("a", &[]), ("c", &["a"]), ("b", &[])]).unwrap(),
            "a{} c{0} d{0, 1} b{}"
        );
    }

    #[test]
    fn a_cycle_is_refused_and_only_its_members_are_named() {
        let cycle = |names: &[&str]| Err(GraphError::Cycle(names.iter().map(ToString::to_string).collect()));
        assert_eq!(order(&[("a", &["b"]), ("b", &["a"]), ("c", &["a"])]), cycle(&["a", "b"]));
        assert_eq!(order(&[("z", &["a"]), ("a", &["a"])]), cycle(&["a"]));
    }

    #[test]
    fn an_unknown_dependency_is_refused() {
        let error = order(&[("a", &["b"])]).unwrap_err().to_string();
        assert_eq!(error, "a comes after \"b\", which is no step; the steps are a");
    }
}
