//! Hosts and groups, and which value of a variable wins.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use petgraph::Direction::Incoming;
use petgraph::algo::{kosaraju_scc, toposort};
use petgraph::graphmap::DiGraphMap;
use serde::Serialize;

use super::notes::Notes;
use super::pattern::{self, HOST_LIMIT};
use super::var_files::Files;
use super::vars::Vars;
use crate::input::{Budget, InputError, Place, text};

const ALL: &str = "all";
const UNGROUPED: &str = "ungrouped";

const DEPTH_LIMIT: usize = 100;
const GROUP_LIMIT: usize = 50_000;

#[derive(Default, Serialize)]
pub struct Host {
    pub name: String,
    /// Direct or through a child group.
    pub groups: BTreeSet<String>,
    pub vars: Vars,
}

impl Host {
    pub fn is_in(&self, groups: &[&str]) -> bool {
        groups.iter().any(|&group| self.groups.contains(group))
    }
}

#[derive(Default)]
pub struct Inventory {
    hosts: Vec<Host>,
    positions: HashMap<String, usize>,
    groups: BTreeMap<String, Vars>,
    /// Parent and child, and where that was said.
    links: BTreeMap<(String, String), Place>,
    /// It came from `ansible-inventory --list`, which has applied the variable files already.
    pub is_resolved: bool,
    /// The hosts of each first group are in the second too.
    implied: &'static [(&'static str, &'static str)],
    /// Ranges and groups multiply what a file says, so it counts each host's share.
    budget: Budget,
}

/// A file that is being read into an inventory.
pub struct InventoryFile<'a> {
    pub place: &'a Place,
    pub inventory: &'a mut Inventory,
    pub notes: &'a mut Notes,
}

impl Inventory {
    pub fn new(implied: &'static [(&'static str, &'static str)]) -> Self {
        Self { implied, ..Self::default() }
    }

    pub fn has_group(&self, name: &str) -> bool {
        self.groups.contains_key(name) || name == ALL || name == UNGROUPED
    }

    /// For something that is about to be added.
    pub fn spend(&self, values: usize) -> Result<(), String> {
        if self.groups.len() > GROUP_LIMIT {
            return Err(format!("more than the limit of {GROUP_LIMIT} groups"));
        }
        self.budget.spend(values, 0).map_err(|overdrawn| overdrawn.cause())
    }

    pub fn group(&mut self, name: &str) -> &mut Vars {
        self.groups.entry(name.to_owned()).or_default()
    }

    pub fn add_child(&mut self, parent: &str, child: &str, place: &Place) {
        self.group(child);
        self.links.insert((parent.to_owned(), child.to_owned()), place.clone());
    }

    pub fn add_hosts(&mut self, pattern: &str, group: &str, vars: &Vars) -> Result<(), String> {
        pattern::expand(pattern)?.iter().try_for_each(|host| self.add_host(host, group, vars))
    }

    pub fn add_host(&mut self, name: &str, group: &str, vars: &Vars) -> Result<(), String> {
        self.spend(1)?;
        let at = *self.positions.entry(name.to_owned()).or_insert(self.hosts.len());
        if at >= HOST_LIMIT {
            return Err(format!("more than the limit of {HOST_LIMIT} hosts"));
        }
        if at == self.hosts.len() {
            self.hosts.push(Host { name: name.to_owned(), ..Host::default() });
        }
        if let Some(host) = self.hosts.get_mut(at) {
            host.groups.extend((group != ALL && group != UNGROUPED).then(|| group.to_owned()));
            host.vars.overlay(vars);
        }
        Ok(())
    }

    /// Later wins: the inventory's group variables, `group_vars`, its host variables, `host_vars`, `extra`.
    /// Among groups the deeper one wins, then `ansible_group_priority`, then the later name.
    pub fn resolve(
        mut self,
        files: &mut Files,
        extra: &Vars,
        place: &Place,
    ) -> Result<Vec<Host>, InputError> {
        for name in self.implied.iter().map(|(_, name)| name).chain(&[ALL, UNGROUPED]) {
            self.group(name);
        }
        let links = self.links.keys().map(|(parent, child)| (parent.as_str(), child.as_str()));
        let under_all = self.groups.keys().filter(|&name| name != ALL).map(|name| (ALL, name.as_str()));
        let graph = DiGraphMap::<_, ()>::from_edges(links.chain(under_all));
        let mut depths: HashMap<&str, usize> = HashMap::new();
        let blame = |near| self.blame_cycle(&graph, near, place);
        for group in toposort(&graph, None).map_err(|cycle| blame(cycle.node_id()))? {
            let parents = graph.neighbors_directed(group, Incoming).filter_map(|parent| depths.get(parent));
            let depth = parents.max().map_or(0, |deepest| deepest + 1);
            if depth > DEPTH_LIMIT {
                return Err(place.error(format!("groups are nested past the limit of {DEPTH_LIMIT} levels")));
            }
            depths.insert(group, depth);
        }
        let too_much =
            |limit| place.error(format!("the groups and variables of all hosts together pass {limit}"));
        for host in &mut self.hosts {
            let mut unvisited: Vec<_> = std::mem::take(&mut host.groups).into_iter().collect();
            unvisited.extend(unvisited.is_empty().then(|| UNGROUPED.to_owned()));
            while let Some(group) = unvisited.pop() {
                self.budget.spend(1, 0).map_err(too_much)?;
                if host.groups.insert(group.clone()) {
                    let implied = self.implied.iter().filter(|(from, _)| *from == group).map(|(_, to)| *to);
                    let parents = graph.neighbors_directed(group.as_str(), Incoming);
                    unvisited.extend(implied.chain(parents).map(str::to_owned));
                }
            }
            let mut groups: Vec<_> =
                host.groups.iter().filter_map(|name| self.groups.get_key_value(name)).collect();
            groups.sort_by_key(|&(name, vars)| (depths.get(name.as_str()), vars.priority()));
            let mut vars = Vars::default();
            groups.iter().for_each(|(_, later)| vars.overlay(later));
            for (name, _) in groups {
                vars.overlay(files.of("group_vars", name)?);
            }
            vars.overlay(&host.vars);
            vars.overlay(files.of("host_vars", &host.name)?);
            vars.overlay(extra);
            host.vars = vars.for_host(&host.name);
            self.budget.spend(0, host.vars.bytes()).map_err(too_much)?;
        }
        Ok(self.hosts)
    }

    fn blame_cycle(&self, graph: &DiGraphMap<&str, ()>, near: &str, place: &Place) -> InputError {
        let looped =
            |ring: &Vec<&str>| ring.len() > 1 || ring.iter().any(|name| graph.contains_edge(name, name));
        let mut ring = kosaraju_scc(graph).into_iter().find(looped).unwrap_or_else(|| vec![near]);
        ring.sort_unstable();
        let link = self.links.iter().rfind(|((parent, child), _)| {
            [parent, child].iter().all(|name| ring.binary_search(&name.as_str()).is_ok())
        });
        link.map_or(place, |(_, place)| place)
            .error(format!("these groups contain each other in a cycle: {}", text::some_of(ring, ", ")))
    }
}
