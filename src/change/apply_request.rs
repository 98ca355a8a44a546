//! Server-side apply: for real, or as the dry run by which the server judges an object.

use kube::core::params::{Patch, PatchParams, PostParams};
use serde_json::{Value, json};

use super::fields::{MANAGER, Manager};
use super::summary::Summary;
use crate::api::request::Request;
use crate::api::resource::ObjectRef;
use crate::api::wire::object::{Object, annotate, merge};
use crate::api::{Error, Refusal};
use crate::cache::Cluster;
use crate::input::PublicWords;

/// No object has this version. The server refuses it for one that exists, and overlooks it in creating one.
const NO_OBJECT: &str = "1";

/// The state of an object on which a write was decided. The write fails if it is no longer so.
#[derive(Clone, PartialEq)]
pub struct Preconditions {
    pub uid: String,
    pub version: String,
}

impl Preconditions {
    pub fn of(live: &Object) -> Self {
        Self {
            uid: live.text("/metadata/uid").into(),
            version: live.text("/metadata/resourceVersion").into(),
        }
    }

    /// Differs for each state of each object.
    pub fn token(&self) -> String {
        crate::input::text::fingerprint(&self.to_json().to_string())
    }

    /// Makes a patch fail unless the object is still in this state. Another cluster's object can have the same
    /// name and resourceVersion, so the uid is part of it.
    pub fn added_to(&self, mut patch: Value) -> Value {
        merge(&mut patch, &json!({ "metadata": self.to_json() }));
        patch
    }

    fn to_json(&self) -> Value {
        json!({ "uid": self.uid, "resourceVersion": self.version })
    }
}

/// Why an object is applied, which says how often that may happen.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Create,
    CreateAgain,
    Update,
    PutBack,
}

#[derive(Clone)]
pub struct ApplyRequest {
    /// As text, which takes a quarter of the memory: thousands may be waiting for their turn.
    body: Box<str>,
    /// Without one it only creates.
    pub preconditions: Option<Preconditions>,
    pub manager: Manager,
    pub force: bool,
    /// The `managedFields` to store first.
    pub takeover: Option<Value>,
    pub purpose: Purpose,
    /// The object's definition is changing, and the server may still judge by the old one.
    pub is_being_redefined: bool,
    /// One of this agent's manifests is the object's Namespace.
    pub has_managed_namespace: bool,
    pub public_words: PublicWords,
}

impl ApplyRequest {
    /// `live` is the object to update.
    pub fn new(body: &Value, live: Option<&Object>, purpose: Purpose) -> Self {
        let preconditions = live.map(Preconditions::of);
        Self {
            body: body.to_string().into(),
            preconditions,
            manager: Manager::Nodestrap,
            force: false,
            takeover: None,
            purpose,
            is_being_redefined: false,
            has_managed_namespace: false,
            public_words: PublicWords::All,
        }
    }

    pub fn body(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    pub fn annotate(&mut self, key: &str, value: &str) {
        let mut body = self.body();
        annotate(&mut body, key, value);
        self.body = body.to_string().into();
    }

    /// Marks the refusals that no retry can mend.
    pub fn classify(&self, error: Error) -> Error {
        match error.blaming_content() {
            Error::Invalid(cause) if self.is_being_redefined => *cause,
            error => error,
        }
    }

    /// A dry run can fail where the write will not: for want of a right, or of an earlier change. If this failure
    /// may be such a one, the result is the warning that says so.
    pub fn unchecked_warning(&self, error: &Error) -> Option<String> {
        let why = match error.refusal() {
            Some(Refusal::NamespaceMissing) => {
                self.has_managed_namespace.then(|| "its namespace does not exist yet".into())
            }
            _ if error.is_denial() => None,
            _ => error.code().map(|_| error.to_string()),
        };
        Some(format!("the server could not check this: {}", why?))
    }

    /// Without preconditions, the apply may only create the object.
    fn guarded_body(&self, preconditions: Option<&Preconditions>) -> Value {
        let mut body = self.body();
        let metadata =
            preconditions.map_or_else(|| json!({ "resourceVersion": NO_OBJECT }), Preconditions::to_json);
        merge(&mut body, &json!({ "metadata": metadata }));
        body
    }

    fn request(&self, object: &ObjectRef, body: Value, dry_run: bool) -> Request {
        let manager = self.manager.name();
        if self.manager == Manager::HelmClientSide && self.preconditions.is_none() {
            let params = PostParams { dry_run, field_manager: Some(manager.into()) };
            return self.protect(object.create(format!("create {object}"), &params, &self.body()), object);
        }
        // Helm's applies would otherwise conflict with its own updates.
        let force = self.force || self.manager.is_helm();
        let params = PatchParams { dry_run, force, ..PatchParams::apply(manager) };
        self.protect(object.patch("apply", &params, &Patch::Apply(body)), object)
    }

    /// The server's message is shown only if all that it can quote is a manifest without a secret.
    fn protect(&self, request: Request, object: &ObjectRef) -> Request {
        let is_public = self.preconditions.is_none() && !object.is_secret() && self.public_words.is_all();
        if is_public { request } else { request.confidential(&self.public_words) }
    }

    /// The object as it would be stored. `None` if it is no longer as the guard has it.
    pub async fn dry_run(&self, cluster: &Cluster, object: &ObjectRef) -> Result<Option<Object>, Error> {
        let request = self.request(object, self.guarded_body(self.preconditions.as_ref()), true);
        stored(cluster, object, &request).await
    }

    /// Fails unless the server would accept the object in place of the one that exists. It checks
    /// everything else before it looks whether the name is taken.
    pub async fn dry_run_create(&self, cluster: &Cluster, object: &ObjectRef) -> Result<(), Error> {
        let params = PostParams { dry_run: true, field_manager: None };
        let request = object.create(format!("create {object} anew"), &params, &self.body());
        match cluster.client().send(&self.protect(request, object)).await {
            Err(error) if !error.is_stale() => Err(error.blaming_content()),
            _ => Ok(()),
        }
    }

    /// The object as the server says that it stored it. `None` if it was no longer as the guard has it.
    pub(super) async fn send(&self, cluster: &Cluster, object: &ObjectRef) -> Result<Option<Summary>, Error> {
        let mut preconditions = self.preconditions.clone();
        if let Some((entries, before)) = self.takeover.as_ref().zip(preconditions.as_ref()) {
            let patch = Patch::Merge(before.added_to(json!({ "metadata": { "managedFields": entries } })));
            let request = object
                .patch("take over", &PatchParams::apply(MANAGER), &patch)
                .confidential(&self.public_words);
            let Some(now) = stored(cluster, object, &request).await? else { return Ok(None) };
            preconditions = Some(Preconditions::of(&now));
        }
        let apply = async |body| {
            let request = object.resource.narrow::<Summary>(self.request(object, body, false), false);
            let stored = stored(cluster, object, &request).await?;
            Ok::<_, Error>(stored.as_ref().map(Summary::of))
        };
        match apply(self.guarded_body(preconditions.as_ref())).await {
            // Old servers do not overlook the version of a new Service. This answer shows that there is none.
            Err(error) if preconditions.is_none() && error.refusal() == Some(&Refusal::VersionOnCreate) => {
                apply(self.body()).await
            }
            result => result,
        }
    }
}

pub(super) async fn stored(
    cluster: &Cluster,
    object: &ObjectRef,
    request: &Request,
) -> Result<Option<Object>, Error> {
    match cluster.client().json(request).await.map(Object) {
        Ok(stored) if stored.text("/metadata/name") == object.name => Ok(Some(stored)),
        Ok(_) => Err(request.unexpected_response()),
        Err(error) if error.is_stale() => Ok(None),
        Err(error) if matches!(error.refusal(), Some(Refusal::FieldConflict(_))) => {
            Err(Error::Conflict(error.into()))
        }
        Err(error) => Err(error.blaming_content()),
    }
}
