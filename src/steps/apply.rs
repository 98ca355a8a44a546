//! `apply.NAME`: the cluster carries these manifests. Nothing is ever deleted.

use std::collections::HashMap;

use crate::api::resource::Resource;
use crate::api::{Error, discovery};
use crate::cache::Session;
use crate::change::applied::Application;
use crate::change::{Change, Write};
use crate::graph::{Decision, Role, Step, View};
use crate::input::text;
use crate::manifests::Manifest;

pub struct Apply {
    pub manifests: Vec<Manifest>,
    pub force: bool,
}

impl Step for Apply {
    const ROLE: Role = Role::Bootstrap;

    /// An object that cannot be read does not keep the others from being applied.
    async fn decide(&self, view: &View) -> Result<Decision, Error> {
        let session = view.cluster.session()?;
        let (mut types, mut changes, mut failure) = (HashMap::new(), Vec::new(), None);
        for manifest in &self.manifests {
            let Manifest { api_version, kind, .. } = manifest;
            if !types.contains_key(api_version) {
                types.insert(api_version, discovery::served(&session.client, api_version).await);
            }
            let served = types.get(api_version).cloned().unwrap_or(Ok(Vec::new()));
            let change =
                match served.map(|types| types.into_iter().find(|(resource, _)| resource.kind == *kind)) {
                    Ok(Some((resource, _))) => self.examine(&session, manifest, &resource).await,
                    Ok(None) if view.planning => Ok(Some(self.unserved(manifest))),
                    Ok(None) => Err(Error::Missing(format!(
                        "{}: the server has no {kind} in {api_version} yet",
                        manifest.place
                    ))),
                    Err(error) => Err(error),
                };
            match change {
                Ok(change) => changes.extend(change),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        match failure {
            // In a plan the changes stay wanted, so the failure is told once they have been noted.
            Some(error) if changes.is_empty() || (view.planning && !view.first) => Err(error),
            _ => Ok(Decision::changes_or(changes, || {
                Decision::Satisfied(format!(
                    "the cluster carries {}",
                    text::count(self.manifests.len(), "object")
                ))
            })),
        }
    }
}

impl Apply {
    async fn examine(
        &self,
        session: &Session,
        manifest: &Manifest,
        resource: &Resource,
    ) -> Result<Option<Change>, Error> {
        let mut change = self.creation(manifest, resource);
        if let (Some(live), Write::Apply(application)) = (session.read(&change.object).await?, &change.write)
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
