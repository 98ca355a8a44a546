//! The one place where a reason gets its code, its objects, its text and its remedy.

use std::time::Duration;

use humantime::format_duration;

use super::obstacle::Obstacle;
use super::reason::{Fight, FightCause, InfraShortage, Reason, Root};
use crate::api::wire::openshift;
use crate::api::{Error, Identity};
use crate::input::{Withheld, text};
use crate::scheduling::label::ROLE_KEYS;
use crate::scheduling::node::PAUSED;
use crate::scheduling::rules::Clash;

/// A wait on thousands of objects still gives a short status.
const OBJECTS_KEPT: usize = 20;

#[derive(Debug, Clone, PartialEq)]
pub struct Wording {
    /// Public: `docs/reasons.md` lists them, and none may change.
    pub code: &'static str,
    /// Such as `node/cp-1`.
    pub objects: Vec<String>,
    /// One line. For a block it ends with the remedy.
    pub text: String,
    pub remedy: String,
    /// The part of the text that a diagnosis gave, if any.
    pub root: String,
    pub withheld: Option<Withheld>,
}

impl Wording {
    fn new(code: &'static str, text: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            code,
            objects: Vec::new(),
            text: text.into(),
            remedy: remedy.into(),
            root: String::new(),
            withheld: None,
        }
    }

    fn about<T: ToString>(mut self, objects: impl IntoIterator<Item = T>) -> Self {
        self.objects = objects.into_iter().take(OBJECTS_KEPT).map(|object| object.to_string()).collect();
        self
    }

    fn about_node(self, name: &str) -> Self {
        self.about([format!("node/{name}")])
    }

    fn because_of(mut self, Root { cause, remedy }: &Root) -> Self {
        if !self.text.contains(cause) {
            self.text = format!("{}; {cause}", self.text);
        }
        if !remedy.is_empty() {
            self.remedy.clone_from(remedy);
        }
        self.root.clone_from(cause);
        self
    }

    pub fn of(reason: &Reason) -> Self {
        let mut wording = describe(reason);
        // Most waits end by themselves. These often need a person all the same.
        if reason.kind().blocks()
            || !wording.root.is_empty()
            || matches!(reason, Reason::Manifests(obstacle) if matches!(**obstacle, Obstacle::Superseded { .. }))
            || matches!(reason, Reason::InfraShort(_) | Reason::AnnotationUnreadable { .. })
        {
            wording.text = format!("{}; {}", wording.text, wording.remedy);
        }
        wording.withheld = reason.withheld().cloned();
        if wording.withheld.is_some() {
            wording.text.push_str("; status --show-secrets or plan --show-secrets has the whole message");
        }
        [wording.text, wording.root] = [&wording.text, &wording.root].map(|words| text::one_line(words));
        wording
    }
}

pub const STILL_CHANGING: &str = "still changing";
const RUN_EXPLAIN: &str = "find out why with `nodestrap explain`";
const INSTALL_TYPE: &str = "install its definition, or correct its name";

/// The text without the remedy.
pub fn cause(reason: &Reason) -> String {
    describe(reason).text
}

/// The text as a status would show it.
pub fn explanation(reason: &Reason) -> String {
    Wording::of(reason).text
}

fn describe(reason: &Reason) -> Wording {
    match reason {
        Reason::Api(error) => failure(error),
        Reason::WriteFailed { object, error } => failure(error).about([object]),
        Reason::FileAwaited { file, exists } => {
            let text = format!("{file} {}", if *exists { "is still being written" } else { "does not exist yet" });
            Wording::new("file-awaited", text, "write it, or take it out of wait_for_files")
        }
        Reason::LoadFailed(error) => {
            let text = format!("the configuration does not load yet: {error}");
            Wording::new("load-failed", text, "finish writing that file, or correct it")
        }
        Reason::Building(folder) => Wording::new("rendering", format!("Kustomize is building {folder}"), "give it a moment"),
        Reason::Rendering => Wording::new("rendering", "rendering the manifests", "give it a moment"),
        Reason::RenderFailed(error) => Wording::new("render-failed", error.to_string(), "correct that, and reload"),
        Reason::StillChanging { objects } => Wording::new(
            "still-changing",
            format!("{STILL_CHANGING} {}", text::some_of(objects.iter(), ", ")),
            "look for a slow admission webhook",
        )
        .about(objects.iter()),
        Reason::NodeAbsent { identity: Identity { name, origin }, others } => {
            let others = match others.as_slice() {
                [] => "there are no nodes yet".into(),
                names => format!("the nodes are {}", text::some_of(names, ", ")),
            };
            let text = format!("no node is named {name} (from {origin}); {others}");
            Wording::new("node-absent", text, "start the kubelet, or set node_name").about_node(name)
        }
        Reason::NodeGone { node } => {
            Wording::new("node-absent", format!("node {node} is gone"), "restart the kubelet").about_node(node)
        }
        Reason::NodeUnmarked { node } => Wording::new(
            "node-unmarked",
            format!("kubeadm has not marked {node} as a control-plane node yet (untaint.wait_for_role = false skips this)"),
            "let kubeadm finish, or set untaint.wait_for_role = false",
        )
        .about_node(node),
        Reason::Paused { node } => {
            let text = format!("{node} is paused by the annotation {PAUSED}");
            Wording::new("node-paused", text, "remove that annotation").about_node(node)
        }
        Reason::AnnotationUnreadable { node, annotation } => {
            let text = format!("the annotation {annotation} on {node} is damaged or from a later release");
            Wording::new("annotation-unreadable", text, "upgrade, or remove it").about_node(node)
        }
        Reason::OpenShiftEnforces => Wording::new(
            "openshift-enforces-taint",
            format!("OpenShift would put {} straight back, as its Scheduler has mastersSchedulable: false", ROLE_KEYS[0]),
            "set openshift.masters_schedulable = true to let nodestrap change that",
        )
        .about([openshift::scheduler()]),
        Reason::Settling { node, window } => {
            let text = format!("the taint must stay away for {window}");
            Wording::new("settling", text, "wait, or shorten untaint.settle").about_node(node)
        }
        Reason::TaintReturned { node, taint } => {
            let text = format!("a fresh read shows {taint}");
            Wording::new("taint-returned", text, "wait, as it is removed again").about_node(node)
        }
        Reason::InfraShort(shortage) => infra_shortage(shortage),
        Reason::RulesClash(Clash { rule, other, node, what }) => {
            let text = format!("{rule} and {other} both cover {node} and disagree about the {what}");
            Wording::new("rules-clash", text, "narrow one of the two").about_node(node)
        }
        Reason::Fight(details) => fight(details),
        Reason::Manifests(details) => obstacle(details),
        Reason::TypeNotServed { name } => {
            Wording::new("type-not-served", format!("the server has no resource type {name:?} yet"), INSTALL_TYPE)
        }
        Reason::ObjectAbsent(object) => {
            let text = format!("{object} does not exist yet");
            Wording::new("object-absent", text, "create it, or correct its name or namespace").about([object])
        }
        Reason::NoMatch(query) => {
            let (plural, selectors) = (&query.resource.plural, [&query.labels, &query.fields]);
            let text = match text::join(selectors.into_iter().filter(|selector| !selector.is_empty()), ",") {
                none if none.is_empty() => format!("there are no {plural} yet"),
                selector => format!("no {plural} match {selector:?} yet"),
            };
            Wording::new("no-match", text, "create them, or correct the selector or namespace")
        }
        Reason::NotDone { lags, root } => {
            let text = text::some_of(lags.iter().map(|(object, lag)| format!("{object}: {lag}")), ", ");
            Wording::new("not-done", text, RUN_EXPLAIN).because_of(root).about(lags.iter().map(|(object, _)| object))
        }
        Reason::NoRollout { object, root } => {
            let text = format!("{object}: only the RollingUpdate strategy has a rollout");
            let root = Root { remedy: String::new(), ..root.clone() };
            Wording::new("no-rollout", text, "wait for its pods with condition = \"Ready\"").because_of(&root).about([object])
        }
        Reason::ProgressDeadline { object, root } => {
            let text = format!("{object}: it exceeded its progress deadline");
            Wording::new("progress-deadline", text, RUN_EXPLAIN).because_of(root).about([object])
        }
        Reason::JobFailed { object, why, root } => {
            let mut wording = Wording::new("job-failed", format!("{object}: {why}"), "mend that").because_of(root);
            wording.remedy += ", then change the Job, or delete it and create it again";
            wording.about([object])
        }
        Reason::JsonPathUnusable { object, cause } => {
            Wording::new("jsonpath-unusable", format!("{object}: {cause}"), "narrow the path to one plain value").about([object])
        }
        Reason::TimedOut { limit, cause } => {
            let Wording { text, objects, remedy, root, .. } = describe(cause);
            let root = Root { remedy: if root.is_empty() { String::new() } else { remedy }, cause: root };
            Wording::new("wait-timed-out", format!("not done after {limit}: {text}"), "mend that, or raise its timeout")
                .because_of(&root)
                .about(objects)
        }
    }
}

fn obstacle(obstacle: &Obstacle) -> Wording {
    match obstacle {
        Obstacle::KindNotServed { place, kind, api_version } => {
            let text = format!("{place}: the server has no {kind} in {api_version} yet");
            Wording::new("type-not-served", text, INSTALL_TYPE)
        }
        Obstacle::VersionRemoved { place, kind, api_version, instead } => Wording::new(
            "version-removed",
            format!("{place}: {kind} in {api_version} was removed from Kubernetes, or is switched off here"),
            instead
                .as_ref()
                .map_or("use a manifest for this release".into(), |served| format!("move it to {served}")),
        ),
        Obstacle::Terminating(object) => {
            let text = format!("{object} is being deleted, and is created again once it has gone");
            Wording::new("object-terminating", text, "look at its finalizers").about([object])
        }
        Obstacle::JobVanished(object) => Wording::new(
            "job-vanished",
            format!("{object} has gone, and its end has not been seen yet"),
            "give it a moment",
        )
        .about([object]),
        Obstacle::Conflict { object, fields, ignore } => Wording::new(
            "field-conflict",
            format!("cannot apply {object}: {}", text::some_of(fields, ", ")),
            format!("add {ignore} to leave that as it is, or force = true to overwrite it"),
        )
        .about([object]),
        Obstacle::Immutable { object, error, bar } => {
            let remedy = match bar {
                None => {
                    "undo that change, or let the object be deleted and made anew, as recreate = true does"
                        .into()
                }
                Some(bar) => format!("it is not recreated, as {bar}"),
            };
            Wording::new("write-invalid", error.to_string(), remedy).about([object])
        }
        Obstacle::Superseded { standing, lack, revision, .. } => Wording::new(
            "version-superseded",
            format!("{standing}, but {lack}"),
            format!(
                "start or mend that agent, or set revision = {revision} here to put this version in force"
            ),
        ),
        Obstacle::RecordUnreadable { record, cause } => Wording::new(
            "record-unreadable",
            format!("nothing is written without the record {record}: {cause}"),
            "upgrade, grant the right to read it, or delete it",
        )
        .about([record]),
        Obstacle::PatchDropped { object, field } => Wording::new(
            "change-dropped",
            format!("the server accepts the patch of {object}, but would not store {field} as it is given"),
            "correct that field's name, or look for an admission webhook that changes it",
        )
        .about([object]),
        Obstacle::PatchNotFolded(object) => Wording::new(
            "patch-not-folded",
            format!("{object} is in one of our manifests, and the patch could not be made part of it"),
            format!(
                "write resource = \"{}/{}\", with the namespace of the step that applies it",
                object.resource.kind.to_lowercase(),
                object.name
            ),
        )
        .about([object]),
        Obstacle::RestartDue { object, window } => {
            let text = format!(
                "the patch of {object} must hold for {} before the restart",
                format_duration(*window)
            );
            Wording::new("restart-due", text, "give it a moment").about([object])
        }
        Obstacle::ReleaseLeased { release, holder } => {
            let text = format!("the agent on {holder} holds the Lease of {release}");
            Wording::new("release-busy", text, "give it a moment").about([release])
        }
        Obstacle::ReleaseBusy { release, revision, status } => Wording::new(
            "release-busy",
            format!("someone else's helm has {release} {status} at revision {revision}"),
            "let it finish or, if it has died, run helm rollback",
        )
        .about([release]),
        Obstacle::ReleaseMoved(release) => {
            Wording::new("release-busy", format!("{release} is changing"), "give it a moment")
                .about([release])
        }
        Obstacle::ReleaseFailed { release, failure, pause } => Wording::new(
            "release-failed",
            format!("{release} is tried again after {}: {}", format_duration(*pause), failure.cause),
            "mend that, and reload to try at once",
        )
        .about([release]),
        Obstacle::OthersReleaseFailed { release, state, revision } => Wording::new(
            "release-failed",
            format!("someone else has upgraded {release}, and their {state}"),
            format!("run helm rollback, or set revision = {revision} to deploy this version"),
        )
        .about([release]),
        Obstacle::RevisionUnreadable(secret) => {
            let text = format!("{secret} does not hold a release as Helm stores it");
            Wording::new("release-unreadable", text, "delete that Secret").about([secret])
        }
        Obstacle::NotGone { object, finalizers } => {
            let text = match finalizers.as_slice() {
                [] => format!("{object} is being deleted"),
                names => format!(
                    "{object} is being deleted, and is held by the finalizer {}",
                    text::some_of(names, " and ")
                ),
            };
            Wording::new("not-gone", text, "start the controller that lifts its finalizers, or remove them")
                .about([object])
        }
        Obstacle::Held { object, holder, lost } => Wording::new(
            "object-held",
            format!("{object} is not deleted, as {holder} holds {lost}"),
            "take it out of that step's manifests, or delete the record of a step that no node has any more",
        )
        .about([object]),
    }
}

fn failure(error: &Error) -> Wording {
    const CHECK_SERVER: &str = "check the API server, and the way to it";
    let (code, remedy) = match error {
        Error::Credentials(_) => ("credentials-unusable", "let kubeadm write the kubeconfig, or correct it"),
        Error::Identity(_) => ("node-name-unknown", "set node_name"),
        Error::Worker => ("not-control-plane", "disable the service on this machine"),
        Error::Replaced(_) => {
            ("cluster-replaced", "if this repeats after a restore of etcd, restart the API servers")
        }
        Error::Disconnected | Error::Unreachable { .. } => ("api-unreachable", CHECK_SERVER),
        Error::TimedOut { .. } => ("api-timeout", CHECK_SERVER),
        Error::Refused { code: 401, .. } => ("api-unauthorized", "renew the credentials"),
        Error::Refused { code: 403, .. } => {
            ("api-forbidden", "grant the right, or change the policy that refuses")
        }
        Error::Refused { code: 429, .. } => {
            ("api-throttled", "check the server's load, and the type's conversion webhook")
        }
        Error::Refused { .. } => ("api-error", "mend what the server names"),
        Error::UnexpectedResponse { .. } => ("api-unexpected-response", "look for a proxy in the way"),
        Error::Invalid(_) => ("write-invalid", "correct what the server objects to"),
        Error::Conflict(_) => ("field-conflict", "set force = true on this step to take those fields over"),
    };
    Wording::new(code, error.to_string(), remedy)
}

fn infra_shortage(
    InfraShortage { serving, min, obstacles, replace_after, stranded, root, are_all_ailing }: &InfraShortage,
) -> Wording {
    let replacement =
        replace_after.map(|wait| format!("a replacement is labelled after {}", format_duration(wait)));
    let causes = replacement.into_iter().chain(obstacles.iter().map(|(node, why)| format!("{node} {why}")));
    let causes = match text::some_of(causes, ", ") {
        none if none.is_empty() => "there are no other nodes".into(),
        causes => causes,
    };
    let general = "make a node schedulable, list its taints in infra.tolerate, or set infra.min = 0";
    let mut root = (**root).clone();
    if !root.remedy.is_empty() && !are_all_ailing {
        root.remedy += &format!("; or else {general}");
    }
    Wording::new(
        "infra-short",
        format!("{serving} of {min} schedulable infra nodes: {causes}{}", stranded_note(stranded)),
        general,
    )
    .because_of(&root)
    .about(obstacles.iter().map(|(node, _)| format!("node/{node}")))
}

/// Ends what `infra` says, whether or not it holds.
pub fn stranded_note(nodes: &[String]) -> String {
    if nodes.is_empty() {
        return String::new();
    }
    format!(
        "; not counted, as someone else labelled them and they are not schedulable: {}",
        text::some_of(nodes, ", ")
    )
}

/// Each pair is a listed name that no node has, and a node with a name like it.
pub fn lookalike_note<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let questions =
        pairs.into_iter().map(|(listed, node)| format!("no node is named {listed}: is {node} meant?"));
    Some(text::some_of(questions, "; "))
        .filter(|text| !text.is_empty())
        .map(|text| format!("; {text}"))
        .unwrap_or_default()
}

fn fight(Fight { object, what, writes, span, cause, .. }: &Fight) -> Wording {
    let often = format!("{writes} times in {}", format_duration(Duration::from_secs(span.as_secs() + 1)));
    let wording = match cause {
        FightCause::Undone { rivals, remedy } => {
            let by = match rivals.as_slice() {
                [] => "by a writer that managedFields does not record".to_owned(),
                names => format!("written by {}", names.join(" and ")),
            };
            Wording::new("change-undone", format!("the {what} on {object} was undone {often}, {by}"), *remedy)
        }
        FightCause::Flapping => Wording::new(
            "change-flapping",
            format!("the {what} on {object} follows changes that keep coming, {often}"),
            "look for a controller, or another agent's rule, that reacts to this step",
        ),
        FightCause::NeverStored => Wording::new(
            "change-dropped",
            format!(
                "the {what} on {object} was accepted {often} but never stored: an admission webhook or a proxy drops it"
            ),
            "make it let the change through",
        ),
    };
    wording.about([object])
}
