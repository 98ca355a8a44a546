//! Steps in the order of their dependencies.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;

use super::step::{self, Role, Step};
use crate::api::retry::Policy;
use crate::input::text;
use crate::scheduling::report::SiteReport;

/// A step with its name and its place in the graph.
pub struct StepSpec {
    pub name: String,
    pub after: Vec<String>,
    /// The goal does not wait for it.
    pub optional: bool,
    pub role: Role,
    /// A missing right blocks it, that to watch included.
    pub needs_every_right: bool,
    /// It goes on undisturbed at a change of generation, if the next graph has it with the same name and key.
    pub continuity_key: Option<String>,
    pub(super) step: Box<dyn step::AnyStep>,
    pub(super) retry_policy: Policy,
    pub(super) wakes_while_failing: bool,
    pub(super) fight_remedy: &'static str,
    /// The positions of `after` in the graph.
    pub(super) parents: BTreeSet<usize>,
}

impl StepSpec {
    pub fn new<S: Step>(name: &str, after: &[&str], step: S) -> Self {
        Self {
            name: name.to_owned(),
            after: after.iter().map(ToString::to_string).collect(),
            optional: false,
            role: S::ROLE,
            needs_every_right: false,
            continuity_key: None,
            step: Box::new(step),
            retry_policy: S::RETRY_POLICY,
            wakes_while_failing: S::WAKES_WHILE_FAILING,
            fight_remedy: S::FIGHT_REMEDY,
            parents: BTreeSet::new(),
        }
    }

    pub fn lasting(self, continuity_key: &str) -> Self {
        Self { continuity_key: Some(continuity_key.into()), ..self }
    }

    pub fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    /// Adds the ordering that the user gave in the step's table.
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
pub struct Graph {
    specs: Vec<Arc<StepSpec>>,
    /// It runs while another step keeps the goal from holding, and gets that step as `Context::holdup`. It is not listed.
    pub(super) reporter: Option<Arc<StepSpec>>,
    /// The position of the goal.
    pub(super) goal: Option<usize>,
    needed: BTreeSet<usize>,
    /// The generation that its steps are of.
    pub site: Option<SiteReport>,
}

impl Graph {
    /// Keeps the given order as far as the dependencies allow.
    pub fn new(specs: Vec<StepSpec>) -> Result<Self, GraphError> {
        let given: BTreeMap<_, _> =
            specs.iter().zip(0..).map(|(spec, at)| (spec.name.as_str(), at)).collect();
        let mut children = vec![Vec::new(); specs.len()];
        for (at, spec) in specs.iter().enumerate() {
            for name in &spec.after {
                let siblings = given.get(name.as_str()).and_then(|&parent: &usize| children.get_mut(parent));
                siblings.ok_or_else(|| unknown(spec, name, &specs))?.push(at);
            }
        }
        let mut free: BTreeSet<_> =
            specs.iter().zip(0..).filter(|(spec, _)| spec.after.is_empty()).map(|(_, at)| at).collect();
        // Each with the number of its dependencies that have no position yet.
        let mut unplaced: Vec<_> = specs.into_iter().map(|spec| Some((spec.after.len(), spec))).collect();
        let mut ordered = Vec::new();
        while let Some(at) = free.pop_first() {
            for &child in children.get(at).into_iter().flatten() {
                if let Some(Some((missing, spec))) = unplaced.get_mut(child) {
                    spec.parents.insert(ordered.len());
                    *missing -= 1;
                    free.extend((*missing == 0).then_some(child));
                }
            }
            ordered.extend(unplaced.get_mut(at).and_then(Option::take).map(|(_, spec)| spec));
        }
        let stuck: Vec<_> = unplaced.into_iter().flatten().map(|(_, spec)| spec).collect();
        if !stuck.is_empty() {
            return Err(cycle(&stuck));
        }
        let goal = ordered.iter().position(|spec| spec.role == Role::Goal);
        let specs = ordered.into_iter().map(Arc::new).collect();
        let mut graph = Self { specs, reporter: None, goal, needed: BTreeSet::new(), site: None };
        graph.needed = graph
            .ancestors(goal.and_then(|at| graph.specs.get(at)).into_iter().flat_map(|goal| &goal.parents));
        Ok(graph)
    }

    pub fn specs(&self) -> &[Arc<StepSpec>] {
        &self.specs
    }

    pub fn with_reporter(self, reporter: StepSpec) -> Self {
        Self { reporter: Some(reporter.into()), ..self }
    }

    /// The positions of all that the goal depends on.
    pub(super) fn needed(&self) -> &BTreeSet<usize> {
        &self.needed
    }

    /// The step of this name, after all that it depends on.
    pub(super) fn up_to(&self, step: &str) -> impl Iterator<Item = &Arc<StepSpec>> {
        let position = self.specs.iter().position(|spec| spec.name == step);
        self.ancestors(&position).into_iter().filter_map(|at| self.specs.get(at))
    }

    /// These positions, and those of everything that they depend on.
    fn ancestors<'a>(&self, parents: impl IntoIterator<Item = &'a usize>) -> BTreeSet<usize> {
        let mut found = BTreeSet::new();
        let mut unvisited = Vec::from_iter(parents.into_iter().copied());
        while let Some(at) = unvisited.pop() {
            if let Some(spec) = self.specs.get(at).filter(|_| found.insert(at)) {
                unvisited.extend(&spec.parents);
            }
        }
        found
    }

    /// The positions of the step's dependencies, less those that the others imply.
    pub fn parents(&self, spec: &StepSpec) -> impl Iterator<Item = usize> {
        let parents = spec.parents.iter().filter_map(|&at| self.specs.get(at));
        let implied = self.ancestors(parents.flat_map(|parent| &parent.parents));
        (&spec.parents - &implied).into_iter()
    }
}

fn unknown(spec: &StepSpec, missing: &str, all: &[StepSpec]) -> GraphError {
    let known = text::join(all.iter().filter(|spec| spec.role != Role::Chore).map(|spec| &spec.name), ", ");
    GraphError::Unknown { step: spec.name.clone(), missing: missing.into(), known }
}

/// Names only the steps on a cycle, not those that merely wait behind one.
fn cycle(stuck: &[StepSpec]) -> GraphError {
    let edges =
        stuck.iter().flat_map(|spec| spec.after.iter().map(|name| (spec.name.as_str(), name.as_str())));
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
    use crate::graph::{Assessment, Context, Reader, Reason};

    #[derive(Clone)]
    struct Idle;

    impl Step for Idle {
        type Observed = ();

        async fn observe(&mut self, _: &Reader) -> Result<(), Reason> {
            Ok(())
        }

        fn assess(&mut self, (): (), _: &Context) -> Assessment {
            Assessment::holds("")
        }
    }

    fn order(steps: &[(&str, &[&str])]) -> Result<String, GraphError> {
        let graph = Graph::new(steps.iter().map(|(name, after)| StepSpec::new(name, after, Idle)).collect())?;
        Ok(text::join(
            graph.specs().iter().map(|spec| format!("{}{:?}", spec.name, graph.ancestors(&spec.parents))),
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
