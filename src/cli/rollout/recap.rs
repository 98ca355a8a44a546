//! What a rollout prints at its end, as text or as JSON.

use console::Style;
use serde_json::{Value, json};

use super::groups::Group;
use crate::cli::output::{self, Exit};
use crate::fleet::NamedSite;
use crate::input::text;
use crate::rollout::{SiteOutcome, SiteResult};
use crate::site::Generation;

pub struct Recap<'a> {
    pub sites: &'a [NamedSite],
    /// There is one for each site, in their order.
    pub results: &'a [SiteResult],
    /// A dry run has them.
    pub groups: Option<Vec<Group>>,
}

/// The line for a site, without its name.
pub fn describe(result: &SiteResult) -> String {
    let batch = result.batch.map(|batch| format!(" in batch {batch}")).unwrap_or_default();
    let replaced =
        result.replaced.as_ref().map(|old| format!(", in place of {} from {}", old.title(), old.origin));
    let generation = result.generation.as_ref().map(|made| made.title() + &replaced.unwrap_or_default());
    format!("{}{batch}: {}", result.outcome.words(), result.cause.clone().or(generation).unwrap_or_default())
}

impl Recap<'_> {
    pub fn print(&self, json: bool) -> Exit {
        let is_success = self.results.iter().all(|result| result.outcome.is_success());
        let exit = Exit::done_if(is_success);
        if !json {
            return output::emit(&self.lines().join("\n"), exit);
        }
        let sites: Value =
            self.sites.iter().zip(self.results).map(|(site, result)| site_json(site, result)).collect();
        let fields = json!({
            "ready": is_success && self.groups.is_none(),
            "changed": self.results.iter().any(|result| result.is_new),
            "sites": sites,
            "groups": self.groups,
        });
        output::print_json(&fields, exit)
    }

    fn with_outcome(&self, outcome: SiteOutcome) -> Vec<(&str, &SiteResult)> {
        let named = self.sites.iter().map(|site| site.name.as_str()).zip(self.results);
        named.filter(|(_, result)| result.outcome == outcome).collect()
    }

    fn lines(&self) -> Vec<String> {
        let styled = |style: Style, line: String| style.apply_to(text::one_line(&line)).to_string();
        let mut lines = Vec::from_iter(self.groups.iter().flatten().flat_map(Group::lines));
        for (outcome, heading, style) in [
            (SiteOutcome::PassedOver, "Passed over:", Style::new().yellow()),
            (SiteOutcome::Failed, "Failed:", Style::new().red()),
        ] {
            let sites = self.with_outcome(outcome);
            lines.extend((!sites.is_empty()).then(|| styled(style.bold(), heading.into())));
            for (name, result) in sites {
                lines.push(text::one_line(&format!(
                    "  {name}: {}",
                    result.cause.as_deref().unwrap_or_default()
                )));
            }
        }
        let skipped = self.with_outcome(SiteOutcome::Skipped);
        if let Some(cause) = skipped.first().and_then(|(_, result)| result.cause.as_ref()) {
            lines.push(styled(Style::new().bold(), format!("Skipped, because {cause}:")));
            lines.push(text::one_line(&format!(
                "  {}",
                text::some_of(skipped.iter().map(|(name, _)| name), ", ")
            )));
        }
        let counts = SiteOutcome::ALL.map(|outcome| (self.with_outcome(outcome).len(), outcome.words()));
        let counts =
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, words)| format!("{count} {words}"));
        let note = if self.groups.is_some() { " This was a dry run." } else { "" };
        lines.push(format!("{}: {}.{note}", text::count(self.sites.len(), "site"), text::join(counts, ", ")));
        lines
    }
}

fn site_json(site: &NamedSite, result: &SiteResult) -> Value {
    let generation = result.generation.as_ref();
    let replaced =
        |old: &Generation| json!({ "generation": old.number, "version": old.version, "origin": old.origin });
    json!({
        "site": site.name,
        "outcome": result.outcome,
        "batch": result.batch,
        "generation": generation.map(|generation| generation.number),
        "version": generation.map(|generation| &generation.version),
        "replaced": result.replaced.as_ref().map(replaced),
        "nodes": result.nodes,
        "code": result.code,
        "cause": result.cause,
    })
}
