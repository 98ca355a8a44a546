//! Why a container cannot start, keeps ending, or is not ready.

use std::time::{Duration, SystemTime};

use super::cause::Cause;
use super::evidence::{STARTUP_GRACE_PERIOD, is_within};
use super::quote;
use crate::api::wire::event::Warning;
use crate::api::wire::pod_health::{Container, Exit, PodHealth};

/// A probe that has failed this often is no slow start.
const PROBE_FAILURES: u32 = 10;
/// The kubelet too forgives a container's restarts after a run of this length.
const RESTART_RESET_PERIOD: Duration = Duration::from_secs(600);

/// A container, with the Events that may be about it.
#[derive(Clone, Copy)]
struct Subject<'a> {
    container: &'a Container,
    /// Such as `init container setup`.
    who: &'a str,
    events: &'a [&'a Warning],
    now: SystemTime,
}

pub fn of_container(
    pod: &PodHealth,
    container: &Container,
    events: &[&Warning],
    now: SystemTime,
) -> Option<Cause> {
    let Container { name, image, waiting, .. } = container;
    let path = format!("{{{name}}}");
    let is_ours =
        |event: &&Warning| event.object.field_path.is_empty() || event.object.field_path.ends_with(&path);
    let events: Vec<_> = events.iter().copied().filter(is_ours).collect();
    let who = format!("{}container {name}", if container.is_init { "init " } else { "" });
    let subject = Subject { container, who: &who, events: &events, now };
    match waiting.reason.as_str() {
        "ErrImagePull"
        | "ImagePullBackOff"
        | "InvalidImageName"
        | "ErrImageNeverPull"
        | "ImageInspectError"
        | "RegistryUnavailable"
        | "SignatureValidationFailed" => {
            let pulls =
                events.iter().map(|event| &event.message).filter(|words| words.starts_with("Failed to pull"));
            let mut errors =
                [&waiting.message].into_iter().chain(pulls).map(|words| quote::runtime_error(words));
            let error = errors.find(|error| !error.is_empty()).unwrap_or_else(|| waiting.reason.clone());
            let remedy = "correct the image's name, its pull secret or the connection to its registry";
            Some(Cause::new("image-pull-failed", format!("{who} cannot pull {image}: {error}"), remedy))
        }
        "CreateContainerConfigError" => {
            let text = format!("{who} cannot be created: {}", quote::message(&waiting.message));
            Some(missing_reference(&text).unwrap_or_else(|| not_started(text)))
        }
        "CreateContainerError" | "RunContainerError" => {
            Some(not_started(format!("{who} cannot be started: {}", quote::runtime_error(&waiting.message))))
        }
        // The message of a hook can have its command and its output.
        other if !["", "ContainerCreating", "PodInitializing", "CrashLoopBackOff"].contains(&other) => {
            let text = format!("{who} cannot be started: {}", quote::reason(other));
            let cause = Cause::new("container-not-started", text, "read the pod's Events");
            // The kubelet says this of every container after a reboot.
            Some(cause.tentative_if(other == "ContainerStatusUnknown"))
        }
        _ => match crash(pod, subject) {
            Some(crash) => Some(ended_by_probe(subject, &crash).unwrap_or(crash)),
            None if container.running_since.is_none() => None,
            None => failed_probe(subject, &["Readiness", "Startup", "Liveness"])
                .map(|probe| with_last_crash(probe, container)),
        },
    }
}

/// A container that keeps crashing also fails its probe in each short run. A trial may end just then, and
/// it keeps the cause of that moment.
fn with_last_crash(probe: Cause, container: &Container) -> Cause {
    let Some(exit) = container.exit.as_ref().filter(|exit| exit.code != 0) else { return probe };
    Cause { text: format!("{}, and its last run ended with exit code {}", probe.text, exit.code), ..probe }
}

/// The kubelet ends a container for two of the probes, and its exit code is then that of the signal.
fn ended_by_probe(subject: Subject<'_>, crash: &Cause) -> Option<Cause> {
    let exit = subject.container.exit.as_ref();
    let exit = exit.filter(|exit| exit.reason != "OOMKilled" && matches!(exit.code, 0 | 137 | 143))?;
    let is_in_that_run = |event: &&Warning| event.last.is_none() || event.last >= exit.started;
    let events = Vec::from_iter(subject.events.iter().copied().filter(is_in_that_run));
    let probe = failed_probe(Subject { events: &events, ..subject }, &["Liveness", "Startup"])?;
    let text = format!("{}, and is restarted for it (exit code {})", probe.text, exit.code);
    Some(Cause { text, is_tentative: crash.is_tentative, ..probe })
}

fn not_started(text: String) -> Cause {
    Cause::new("container-not-started", text, "correct the container's command, mounts or security context")
}

/// If the words are about a Secret or a ConfigMap that is not there, or lacks a key.
pub fn missing_reference(text: &str) -> Option<Cause> {
    let words = text.to_lowercase();
    let lacks = |kind: &str| words.contains(&format!("{kind} \"")) && words.contains("\" not found");
    let remedy = if lacks("secret") {
        "create that Secret in the pod's namespace"
    } else if lacks("configmap") {
        "create that ConfigMap in the pod's namespace"
    } else if words.contains("couldn't find key") || words.contains("references non-existent") {
        "add that key"
    } else {
        return None;
    };
    Some(Cause::new("reference-missing", text, remedy))
}

fn crash(pod: &PodHealth, Subject { container, who, events, now }: Subject<'_>) -> Option<Cause> {
    let exit = container.exit.as_ref();
    let is_held_back = container.waiting.reason == "CrashLoopBackOff";
    let was_short = |exit: &Exit| {
        exit.ended.is_none_or(|end| exit.started.is_none_or(|start| start + RESTART_RESET_PERIOD > end))
    };
    let loops = (is_held_back && !container.has_lost_exit)
        || (container.restarts >= 3 && exit.is_some_and(was_short));
    // One that runs again may be past its trouble, and then a probe says why it is not Ready.
    let is_past_it = container.running_since.is_some_and(|since| {
        !is_within(STARTUP_GRACE_PERIOD, Some(since), now)
            || events.iter().any(|event| event.reason == "Unhealthy" && event.last > Some(since))
    });
    if is_past_it || !(is_held_back || exit.is_some_and(|exit| exit.code != 0)) {
        return None;
    }
    let mut logs = vec!["logs", "-n", &pod.namespace, &pod.name, "-c", &container.name];
    logs.extend((container.restarts > 0 && !pod.has_failed).then_some("--previous"));
    let (how, remedy) = match exit {
        Some(Exit { reason, .. }) if reason == "StartError" || reason == "ContainerCannotRun" => {
            let error = events.iter().find(|event| event.reason == "Failed");
            let error = error.map_or(reason.clone(), |event| quote::runtime_error(&event.message));
            return Some(not_started(format!("{who} cannot be started: {error}")));
        }
        Some(Exit { code, reason, .. }) if reason == "OOMKilled" => (
            format!(" with exit code {code}, out of memory (OOMKilled)"),
            "raise its memory limit".to_owned(),
        ),
        exit => {
            let how = exit.map(|exit| format!(" with exit code {}", exit.code));
            (how.unwrap_or_default(), format!("read why with `kubectl {}`", logs.join(" ")))
        }
    };
    let text = format!("{who} {}{how}", if loops { "is in a crash loop" } else { "has ended" });
    Some(Cause::new("container-crashing", text, remedy).tentative_if(!loops).shown_by(&logs))
}

fn failed_probe(Subject { container, who, events, now }: Subject<'_>, kinds: &[&str]) -> Option<Cause> {
    let mut failures = events.iter().filter(|event| event.reason == "Unhealthy");
    let (event, kind, result) = failures.find_map(|event| {
        let (kind, result) = event.message.split_once(" probe ")?;
        let (_, result) = result.split_once(": ").unwrap_or_default();
        kinds.contains(&kind).then(|| (event, kind.to_lowercase(), result))
    })?;
    let result = quote::probe_result(result).map(|result| format!(": {result}")).unwrap_or_default();
    let remedy = "see what it waits for in its log, or correct the probe";
    let cause = Cause::new("probe-failing", format!("{who} fails its {kind} probe{result}"), remedy);
    // A startup probe is meant to fail for a while. The kubelet restarts the container when that is over.
    let is_starting =
        event.count < PROBE_FAILURES && is_within(STARTUP_GRACE_PERIOD, container.running_since, now);
    Some(cause.tentative_if(is_starting || (kind == "startup" && container.exit.is_none())))
}
