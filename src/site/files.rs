//! This machine's files, and the generation that its agent runs. The loader makes a graph of the two.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use serde_json::json;

use super::content::Site;
use super::head::{Generation, Offer, OfferedStep, RenderedWith};
use crate::change::apply_request::Preconditions;
use crate::config::Config;
use crate::input::text;
use crate::manifests::{Content, Entries};
use crate::scheduling::report::SiteReport;
use crate::template::facts::{Facts, Used};

/// Whether the files have been rendered for good.
#[derive(Clone, Copy, PartialEq)]
pub enum Readiness {
    AwaitsOverlays,
    /// Samples stood in for the cluster's facts.
    AwaitsFacts,
    Final,
}

#[derive(Clone)]
pub struct Files {
    pub site: Arc<Site>,
    pub offer: Offer,
    pub readiness: Readiness,
    /// The names of the facts that the templates use.
    pub fact_names: BTreeSet<&'static str>,
    /// A digest of the files as text, if they are large.
    pub source: Option<String>,
    /// Each step's version as a record of format 1 would have it.
    pub record_versions: BTreeMap<String, String>,
    /// The serial of the head's entry that first showed these files as this machine's.
    pub noted_at: Arc<OnceLock<u64>>,
}

impl Files {
    pub fn new(config: &Config, content: Content) -> Self {
        let names = content.used_facts();
        let readiness = match (content.unbuilt.is_empty(), names.is_empty() || content.facts.is_some()) {
            (false, _) => Readiness::AwaitsOverlays,
            (true, false) => Readiness::AwaitsFacts,
            (true, true) => Readiness::Final,
        };
        let facts = content.facts.clone().filter(|_| !names.is_empty());
        let facts = facts.map(|all| RenderedWith { used: Used::of(names.clone(), &all), all });
        let (site, record_versions) = Site::new(config, content);
        let mut files =
            Self { readiness, fact_names: names, record_versions, ..Self::of_site(Arc::new(site)) };
        files.offer.facts = facts;
        files
    }

    /// For files that are known to give this site, with no facts.
    pub fn of_site(site: Arc<Site>) -> Self {
        let digests = site.step_digests();
        let required = site.required_steps();
        let offered = |(name, ..): (String, _, _)| {
            let is_optional = !required.contains(&name);
            let digest = text::fingerprint(&format!("{} {}", name.split('.').next()?, digests.get(&name)?));
            Some((name, OfferedStep { digest, is_optional }))
        };
        let offer = Offer {
            steps: site.steps().filter_map(offered).collect(),
            checks_health: site.health.enabled,
            digest: site.digest(),
            version: site.version.clone(),
            revisions: site.revisions(),
            is_idle: site.steps().next().is_none(),
            ..Offer::default()
        };
        let readiness = Readiness::Final;
        Self {
            site,
            offer,
            readiness,
            fact_names: BTreeSet::new(),
            source: None,
            record_versions: BTreeMap::new(),
            noted_at: Arc::default(),
        }
    }

    /// Whether they have any of the site's tables, and have been rendered for good.
    pub fn can_propose(&self) -> bool {
        self.readiness == Readiness::Final && !self.site.is_empty()
    }

    /// A digest that is the same whether the cluster's facts were known or samples stood in for them.
    pub fn digest_without_facts(&self) -> String {
        text::fingerprint(
            &json!([self.site.version, self.site.table_digests(), self.record_versions]).to_string(),
        )
    }

    /// What the agent says of itself while it runs `active`.
    pub fn report(&self, active: &Active) -> SiteReport {
        let Generation { number, version, origin, digest, health, .. } = &active.generation;
        let mut outdated = Vec::new();
        if self.can_propose() && self.offer.digest != *digest {
            outdated.extend(self.site.changes_from(&active.site).into_iter().map(|(_, step)| step));
            let written = |site: &Site| site.version.as_ref().map(ToString::to_string);
            outdated.extend((written(&self.site) != written(&active.site)).then(|| "version".into()));
        }
        let report =
            SiteReport::new(*number, version.as_ref().map(ToString::to_string), origin.to_string(), outdated);
        SiteReport { failed: health.rollback.as_ref().and_then(|rollback| rollback.failed.clone()), ..report }
    }
}

/// A generation with its content.
#[derive(Clone)]
pub struct Active {
    pub generation: Generation,
    pub site: Arc<Site>,
    /// The Secrets of its parts, as they were when they were found to be whole.
    pub verified: Vec<Preconditions>,
    /// For a plan: the entries that a migration would have put into the inventory by now.
    pub migrated: Arc<Entries>,
}

impl Active {
    pub fn new(generation: &Generation, site: Arc<Site>) -> Self {
        Self { generation: generation.clone(), site, verified: Vec::new(), migrated: Arc::default() }
    }
}

impl Offer {
    /// For bringing back a generation that is kept. `site` is its content.
    pub fn of_kept(generation: &Generation, site: Arc<Site>) -> Self {
        Self {
            digest: generation.digest.clone(),
            facts: generation.facts.clone(),
            ..Files::of_site(site).offer
        }
    }
}

/// What the step `site` needs from the loader.
#[derive(Clone)]
pub enum LoaderRequest {
    /// A graph with the steps of this generation, or of none.
    Run(Option<Box<Active>>),
    /// The digest that the files give with each of these sets of facts.
    Render(Vec<Facts>),
}
