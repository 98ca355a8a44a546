//! A wait on a chart's object is not done before that chart's step has deployed it.
//!
//! Only the object itself says which release holds it, so this cannot be a dependency in the graph.

use std::rc::Rc;

use crate::api::Error;
use crate::api::resource::Resource;
use crate::api::wire::object::Object;
use crate::api::wire::outline::{Outline, RELEASE_ANNOTATIONS};
use crate::config;
use crate::graph::{Reason, Root, StepContext};
use crate::manifests::Release;
use crate::manifests::record::{self, Record, Stored};
use crate::manifests::standing::{Bid, Standing};

/// One of this agent's `[helm.NAME]`.
#[derive(Clone)]
pub struct HelmStep {
    pub name: String,
    /// The release's name and namespace.
    release: [String; 2],
    version: String,
    revision: u64,
    is_once: bool,
}

impl HelmStep {
    pub fn new(name: &str, table: &config::Helm, Release { wanted, recipe }: &Release) -> Self {
        Self {
            name: name.into(),
            release: [wanted.name.clone(), wanted.namespace.clone()],
            version: recipe.digest(),
            revision: table.revision,
            is_once: table.once,
        }
    }

    fn holds(&self, object: &Object) -> bool {
        RELEASE_ANNOTATIONS.iter().zip(&self.release).all(|(key, own)| object.annotation(key) == Some(own))
    }

    fn has_deployed(&self, record: &Record, agent: &str) -> bool {
        let bid = Bid { agent, version: &self.version, revision: self.revision, is_news: true };
        (self.is_once && record.ever_complete) || (record.complete && record.standing(&bid) != Standing::Wins)
    }
}

/// Those of `steps` that have yet to deploy their version. Read the objects after this, not before.
pub async fn undeployed<'a>(
    context: &StepContext,
    steps: &'a [HelmStep],
) -> Result<Vec<&'a HelmStep>, Error> {
    let mut undeployed = Vec::new();
    for step in steps {
        let address = record::address(&step.name);
        let name = address.name.clone();
        let stored = match context.view(&record::all(), move |stored: &Stored| stored.name == name).await {
            Err(error) if error.is_forbidden() => break,
            records => records?.get(&address),
        };
        let agent = context.own_name()?;
        // The step deploys nothing while its record cannot be read.
        let is_done = stored.is_some_and(|stored| {
            stored.record.as_deref().ok().is_none_or(|record| step.has_deployed(record, &agent))
        });
        undeployed.extend((!is_done).then_some(step));
    }
    Ok(undeployed)
}

/// Fails if one of the `undeployed` steps holds one of the objects.
pub fn check(undeployed: &[&HelmStep], resource: &Resource, objects: &[Rc<Outline>]) -> Result<(), Reason> {
    for object in objects.iter().filter(|_| !undeployed.is_empty()).map(|outline| outline.open()) {
        if let Some(HelmStep { name, .. }) = undeployed.iter().find(|step| step.holds(&object)) {
            let cause = format!("{name} has yet to deploy it");
            let lags = vec![(object.address(resource).to_string(), cause.clone())];
            return Err(Reason::NotDone {
                lags,
                root: Root { cause, remedy: format!("look at the step {name}") },
            });
        }
    }
    Ok(())
}
