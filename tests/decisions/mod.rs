//! Table tests of the steps' decisions, with no server. They are compiled into the binary's own tests, as the crate
//! exports nothing. Each row gives an observation, and the assessment that must follow.

mod absent;
mod apply;
mod draft;
mod health;
mod helm;
mod patch;
mod prune;
mod trial;
mod wait;

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::site_steps::SiteSteps;
use crate::api::resource::{ApiResource, ObjectRef};
use crate::api::wire::object::{Object, merge};
use crate::api::{Error, Refusal};
use crate::config::{Config, Draft};
use crate::graph::{AssessedState, Assessment, Context, Trigger};
use crate::input::{Place, text};
use crate::manifests::{Content, Entries, Entry, Key};
use crate::site::Site;
use crate::site::inventory::Inventory;
use crate::template::configure;

/// A configuration, whose file `m` holds these manifests.
fn load(source: &str, manifests: &[Value]) -> (Config, SiteSteps) {
    let (config, inputs) =
        configure(Draft::parse(source, &Place::named("the test")).unwrap(), &Default::default()).unwrap();
    inputs.files.keep("m".as_ref(), &text::join(manifests, "\n"));
    let (site, _) = Site::new(&config, Content::load(&config, &inputs, None).unwrap());
    (config, SiteSteps::of_files(&site.into()))
}

fn context() -> Context {
    Context::new(Trigger::Start)
}

fn later(context: &Context, seconds: u64) -> Context {
    let now = context.now + Duration::from_secs(seconds);
    Context { now, began: now, ..context.clone() }
}

fn with(mut object: Value, more: Value) -> Value {
    merge(&mut object, &more);
    object
}

fn manifest(api_version: &str, kind: &str, name: &str) -> Value {
    json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name, "namespace": "default" } })
}

/// The manifest as a server would return it.
fn stored(manifest: Value) -> Object {
    Object(with(manifest, json!({ "metadata": { "uid": "u1", "resourceVersion": "5" } })))
}

fn terminating() -> Value {
    json!({ "metadata": { "deletionTimestamp": "2030-01-01T00:00:00Z", "finalizers": ["x.test/slow"] } })
}

fn address(manifest: &Value) -> ObjectRef {
    let object = Object(manifest.clone());
    let kind = object.text("/kind");
    let resource =
        ApiResource::namespaced(object.text("/apiVersion"), kind, &format!("{}s", kind.to_lowercase()));
    object.address(&ApiResource { namespaced: kind != "Namespace", ..resource })
}

fn key(text: &str) -> Key {
    text.to_owned().try_into().unwrap()
}

fn inventory(entries: impl Into<Entries>) -> Inventory {
    let mut inventory = Inventory::default();
    inventory.add_planned(&entries.into());
    inventory
}

fn refusal(name: &str) -> Error {
    let (code, refusal) = match name {
        "forbidden" => (403, Refusal::MissingRight { verb: "patch".into(), resource: "things".into() }),
        "denied" => (403, Refusal::Denied { by: "a policy".into() }),
        "invalid" => (422, Refusal::Invalid(Default::default())),
        "no namespace" => (404, Refusal::NamespaceMissing),
        "broken" => (500, Refusal::Other(None)),
        _ => panic!("no refusal is called {name}"),
    };
    Error::Refused {
        action: "write".into(),
        code,
        refusal: refusal.into(),
        message: name.into(),
        withheld: None,
        hold: None,
    }
    .blaming_content()
}

/// Such as `write Patched; defer Restarted; holds`. A wait or a block gives its code.
fn outline(assessment: &Assessment) -> String {
    let changes = assessment.changes.iter().map(|change| format!("write {}", change.reason));
    let deferred = assessment.deferred.iter().map(|change| format!("defer {}", change.reason));
    let delay = assessment.delay.iter().map(|reason| format!("delay {}", reason.code));
    let notes =
        assessment.notes.iter().map(|note| if note.is_drift { "drift" } else { "held up" }.to_owned());
    let state = match &assessment.state {
        AssessedState::Holds(_) => "holds".into(),
        AssessedState::Done(_) => "done".into(),
        AssessedState::Changing => "changing".into(),
        AssessedState::Unmet(reason) => {
            format!("{} {}", if reason.kind.blocks() { "blocked" } else { "waits" }, reason.code)
        }
    };
    text::join(changes.chain(deferred).chain(delay).chain(notes).chain([state]), "; ")
}
