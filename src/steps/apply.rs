//! `apply.NAME`: the cluster carries these manifests. Nothing is ever deleted.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::resource::Resource;
use crate::change::applied::Application;
use crate::change::{Change, Write};
use crate::graph::{Decision, Reason, Step, StepContext, Trigger};
use crate::input::text;
use crate::manifests::Manifest;

#[derive(Clone)]
pub struct Apply {
    pub manifests: Arc<[Manifest]>,
    pub force: bool,
}

impl Step for Apply {
    /// An object that cannot be read does not keep the others from being applied.
    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        context.checkpoint().await?;
        let (mut types, mut changes, mut failure) = (BTreeMap::new(), Vec::new(), None);
        for manifest in self.manifests.iter() {
            let Manifest { api_version, kind, place, .. } = manifest;
            if !types.contains_key(api_version) {
                types.insert(api_version, context.served(api_version).await);
            }
            let served = types.get(api_version).cloned().unwrap_or(Ok(Vec::new()));
            let change = match served.map(|types| types.into_iter().find(|resource| resource.kind == *kind)) {
                Ok(Some(resource)) => self.examine(context, manifest, &resource).await,
                Ok(None) if context.planning => Ok(Some(self.unserved(manifest))),
                Ok(None) => Err(Reason::KindNotServed {
                    place: place.clone(),
                    kind: kind.clone(),
                    api_version: api_version.clone(),
                }),
                Err(error) => Err(error.into()),
            };
            match change {
                Ok(change) => changes.extend(change),
                Err(reason) if failure.is_none() => {
                    // A kind that is not served yet may be about to be defined by these very changes.
                    if reason.error().is_some() {
                        context.report_failure(&reason);
                    }
                    failure = Some(reason);
                }
                Err(_) => {}
            }
        }
        // In a plan the changes stay wanted, so the failure is told once they have been noted.
        let is_planned = context.planning && context.trigger == Trigger::Written;
        match failure {
            Some(reason) if changes.is_empty() || is_planned => Err(reason),
            _ if !changes.is_empty() => Ok(Decision::Changes(changes)),
            _ => Ok(Decision::Done(format!(
                "the cluster carries {}",
                text::count(self.manifests.len(), "object")
            ))),
        }
    }
}

impl Apply {
    async fn examine(
        &self,
        context: &StepContext,
        manifest: &Manifest,
        resource: &Resource,
    ) -> Result<Option<Change>, Reason> {
        let mut change = self.creation(manifest, resource);
        if let (Some(live), Write::Apply(application)) = (context.read(&change.object).await?, &change.write)
        {
            change.diff = application.differences(&live).iter().map(|path| format!("~ {path}")).collect();
            change.summary = "updated".into();
            let restarts = manifest.group() == "apps"
                && change.diff.iter().any(|line| line.starts_with("~ spec.template."));
            change.warning = restarts.then(|| "its pods will restart".into());
        }
        Ok((!change.diff.is_empty()).then_some(change))
    }

    fn creation(&self, manifest: &Manifest, resource: &Resource) -> Change {
        let object = resource.object(&manifest.namespace, &manifest.name);
        let write = Write::Apply(Application::new(manifest.body.clone(), &object.namespace, self.force));
        Change {
            object,
            reason: "Applied",
            diff: vec![format!("+ create from {}", manifest.place)],
            summary: "created".into(),
            warning: None,
            write,
        }
    }

    /// In a plan the definition may be among the changes that have not been made.
    fn unserved(&self, manifest: &Manifest) -> Change {
        let namespaced = manifest.body.pointer("/metadata/namespace").is_some();
        let resource = Resource { namespaced, ..Resource::global(&manifest.api_version, &manifest.kind, "") };
        let warning =
            Some(format!("it waits until the server has {} in {}", manifest.kind, manifest.api_version));
        Change { warning, ..self.creation(manifest, &resource) }
    }
}
