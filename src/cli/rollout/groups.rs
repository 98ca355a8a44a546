//! A dry run's changes, grouped by the sites that would get them.
//!
//! Each change is grouped by itself. So what all sites share is shown once, even if each also has a change of its own.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use console::Style;
use serde::Serialize;

use crate::cli::output;
use crate::fleet::NamedSite;
use crate::input::text;
use crate::push::Preview;
use crate::steps;

/// Its diff has no Secret's data, so sites whose Secrets differ only in their values share a group.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct PlannedChange {
    step: String,
    /// It is `None` for the change to the list of steps.
    object: Option<String>,
    diff: Vec<String>,
    warning: Option<String>,
}

/// The positions of the sites that would get each change.
#[derive(Default)]
pub struct ChangeGroups(BTreeMap<PlannedChange, BTreeSet<usize>>);

#[derive(Serialize)]
pub struct Group {
    sites: Vec<String>,
    changes: Vec<PlannedChange>,
}

impl ChangeGroups {
    pub fn add(&mut self, position: usize, preview: &Preview) {
        let mut add = |step: &str, object: Option<String>, diff: &[String], warning: Option<&String>| {
            let change =
                PlannedChange { step: step.into(), object, diff: diff.into(), warning: warning.cloned() };
            self.0.entry(change).or_default().insert(position);
        };
        if !preview.changed_steps.is_empty() {
            add(steps::SITE, None, &preview.changed_steps, None);
        }
        for step in &preview.steps {
            for change in &step.changes {
                add(&step.name, Some(change.object.to_string()), &change.diff, change.warning.as_ref());
            }
            for note in &step.notes {
                add(&step.name, Some(note.object.clone()), &note.diff, Some(&note.warning));
            }
        }
    }

    /// The groups with the most sites come first.
    pub fn into_groups(self, sites: &[NamedSite]) -> Vec<Group> {
        let mut by_sites = BTreeMap::<_, Vec<_>>::new();
        for (change, positions) in self.0 {
            by_sites.entry((Reverse(positions.len()), positions)).or_default().push(change);
        }
        let group = |((_, positions), mut changes): ((_, BTreeSet<usize>), Vec<PlannedChange>)| {
            changes.sort_by_key(|change| change.object.is_some());
            let names = positions.into_iter().filter_map(|position| sites.get(position));
            Group { sites: names.map(|site| site.name.clone()).collect(), changes }
        };
        by_sites.into_iter().map(group).collect()
    }
}

impl Group {
    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let mut push =
            |style: Style, line: String| lines.push(style.apply_to(text::one_line(&line)).to_string());
        push(
            Style::new().bold(),
            format!("{}: {}", text::count(self.sites.len(), "site"), text::some_of(&self.sites, ", ")),
        );
        for PlannedChange { step, object, diff, warning } in &self.changes {
            push(
                Style::new(),
                object.as_ref().map_or("  steps".into(), |object| format!("  {step}: {object}")),
            );
            diff.iter().for_each(|line| push(output::diff_style(line), format!("    {line}")));
            warning.iter().for_each(|warning| push(Style::new().yellow(), format!("    ! {warning}")));
        }
        lines.push(String::new());
        lines
    }
}
