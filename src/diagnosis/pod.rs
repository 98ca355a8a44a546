//! Why a pod that has a node does not run, or is not Ready.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::cause::Cause;
use super::{GRACE, Warnings, is_within, quote};
use crate::api::wire::event::Warning;
use crate::api::wire::pod_health::{Container, Exit, PodHealth};
use crate::scheduling::pending::Pod;

/// A probe that has failed this often is no slow start.
const PROBE_FAILURES: u32 = 10;

/// Pods of one workload with the same cause are told together.
pub fn of_pods<'a>(
    pods: impl IntoIterator<Item = &'a PodHealth>,
    warnings: &Warnings<'_>,
    now: SystemTime,
) -> Vec<Cause> {
    let mut groups = BTreeMap::<_, (Cause, Vec<&PodHealth>)>::new();
    for pod in pods {
        let Some(cause) = of_pod(pod, warnings, now) else { continue };
        let key = (cause.is_tentative, &pod.namespace, &pod.workload, cause.text.clone());
        groups.entry(key).or_insert((cause, Vec::new())).1.push(pod);
    }
    let describe = |(cause, pods): (Cause, Vec<&PodHealth>)| {
        let first = pods.first()?;
        let workload = first.workload.iter().map(|(kind, name)| format!("{kind}/{}/{name}", first.namespace));
        let others = if pods.len() > 1 { format!(" and {} more", pods.len() - 1) } else { String::new() };
        Some(Cause {
            objects: workload
                .chain(pods.iter().map(|pod| format!("pod/{}/{}", pod.namespace, pod.name)))
                .collect(),
            text: format!("pod {}{others}: {}", first.name, cause.text),
            ..cause
        })
    };
    groups.into_values().filter_map(describe).collect()
}

pub(super) fn of_pod(pod: &PodHealth, warnings: &Warnings<'_>, now: SystemTime) -> Option<Cause> {
    if pod.is_ready || pod.is_over {
        return None;
    }
    let events = warnings.about("Pod", [&pod.namespace, &pod.name, &pod.uid]);
    let cause = (pod.containers.iter().find_map(|container| of_container(pod, container, &events, now)))
        .or_else(|| before_containers(pod, &events, now))
        .or_else(|| {
            let text = format!("the kubelet has ended it: {}", quote::message(pod.failure.as_ref()?));
            Some(Cause::new(
                "pod-failed",
                text,
                "give it the resources that it needs, or free them on the node",
            ))
        })?;
    // A pod that has failed stays for the record. Its controller replaces it, or fails itself.
    let is_tentative = cause.is_tentative || pod.has_failed;
    let cause = cause.tentative_if(is_tentative);
    let describe = ["describe", "-n", &pod.namespace, &format!("pod/{}", pod.name)];
    Some(if cause.command.is_empty() { cause.shown_by(&describe) } else { cause })
}

fn of_container(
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
            let remedy = "correct the image's name, its pull secret or the way to its registry";
            Some(Cause::new("image-pull-failed", format!("{who} cannot pull {image}: {error}"), remedy))
        }
        "CreateContainerConfigError" => {
            let text = format!("{who} cannot be created: {}", quote::message(&waiting.message));
            Some(missing_reference(&text).unwrap_or_else(|| not_started(text)))
        }
        "CreateContainerError" | "RunContainerError" => {
            Some(not_started(format!("{who} cannot be started: {}", quote::runtime_error(&waiting.message))))
        }
        _ => {
            let crash = crash(pod, container, &who, &events);
            // The kubelet ends a container for these two probes, so they come before its exit code.
            let probe = |kinds| failed_probe(container, &who, kinds, &events, now);
            match crash {
                Some(crash) => Some(match probe(["Liveness", "Startup"].as_slice()) {
                    Some(probe)
                        if matches!(container.exit, Some(Exit { exit_code: 0 | 2 | 137 | 143, .. })) =>
                    {
                        Cause {
                            text: format!("{}, and is restarted for it", probe.text),
                            is_tentative: crash.is_tentative,
                            ..probe
                        }
                    }
                    _ => crash,
                }),
                None => container
                    .running_since
                    .and_then(|_| probe(["Readiness", "Startup", "Liveness"].as_slice())),
            }
        }
    }
}

fn not_started(text: String) -> Cause {
    Cause::new("container-not-started", text, "correct the container's command, mounts or security context")
}

/// If the words are about a Secret or a ConfigMap that is not there, or lacks a key.
fn missing_reference(text: &str) -> Option<Cause> {
    let words = text.to_lowercase();
    let lacks = |kind: &str| words.contains(&format!("{kind} \"")) && words.contains("\" not found");
    let remedy = match () {
        () if lacks("secret") => "create that Secret in the pod's namespace",
        () if lacks("configmap") => "create that ConfigMap in the pod's namespace",
        () if words.contains("couldn't find key") || words.contains("references non-existent") => {
            "add that key"
        }
        () => return None,
    };
    Some(Cause::new("reference-missing", text, remedy))
}

/// A termination message is never read: it can be the end of the container's log.
fn crash(pod: &PodHealth, container: &Container, who: &str, events: &[&Warning]) -> Option<Cause> {
    let is_held_back = container.waiting.reason == "CrashLoopBackOff";
    let loops = is_held_back || container.restarts >= 3;
    let is_running = container.running_since.is_some();
    let has_failed = container.exit.as_ref().is_some_and(|exit| exit.exit_code != 0);
    // One that runs again may be past its trouble, and then a probe says why it is not Ready.
    if !(is_held_back || has_failed)
        || (is_running
            && events.iter().any(|event| event.last > container.running_since && event.reason == "Unhealthy"))
    {
        return None;
    }
    let mut logs = vec!["logs", "-n", &pod.namespace, &pod.name, "-c", &container.name];
    logs.extend((container.restarts > 0 && !pod.has_failed).then_some("--previous"));
    let (how, remedy) = match &container.exit {
        Some(Exit { reason, .. }) if reason == "StartError" || reason == "ContainerCannotRun" => {
            let error = events.iter().find(|event| event.reason == "Failed");
            let error = error.map_or(reason.clone(), |event| quote::runtime_error(&event.message));
            return Some(not_started(format!("{who} cannot be started: {error}")));
        }
        Some(Exit { exit_code, reason }) if reason == "OOMKilled" => (
            format!(" with exit code {exit_code}, out of memory (OOMKilled)"),
            "raise its memory limit".to_owned(),
        ),
        exit => {
            let how = exit.as_ref().map(|exit| format!(" with exit code {}", exit.exit_code));
            (how.unwrap_or_default(), format!("read why with `kubectl {}`", logs.join(" ")))
        }
    };
    let text = format!("{who} {}{how}", if loops { "is in a crash loop" } else { "has ended" });
    Some(Cause::new("container-crashing", text, remedy).tentative_if(!loops).shown_by(&logs))
}

fn failed_probe(
    container: &Container,
    who: &str,
    kinds: &[&str],
    events: &[&Warning],
    now: SystemTime,
) -> Option<Cause> {
    let (event, kind, result) =
        events.iter().filter(|event| event.reason == "Unhealthy").find_map(|event| {
            let (kind, result) = event.message.split_once(" probe ")?;
            kinds
                .contains(&kind)
                .then(|| (event, kind.to_lowercase(), result.split_once(": ").unwrap_or_default().1))
        })?;
    let result = quote::probe_result(result).map(|result| format!(": {result}")).unwrap_or_default();
    let remedy = "see what it waits for in its log, or correct the probe";
    let cause = Cause::new("probe-failing", format!("{who} fails its {kind} probe{result}"), remedy);
    // A startup probe is meant to fail for a while. The kubelet restarts the container when that is over.
    let is_starting = event.count < PROBE_FAILURES && is_within(GRACE, container.running_since, now);
    Some(cause.tentative_if(is_starting || (kind == "startup" && container.restarts == 0)))
}

/// Volumes and the network come before the first container, and only Events tell of them.
fn before_containers(pod: &PodHealth, events: &[&Warning], now: SystemTime) -> Option<Cause> {
    if pod.has_begun {
        return None;
    }
    let is_new = is_within(GRACE, pod.created, now);
    events.iter().find_map(|event| match event.reason.as_str() {
        // This one only repeats that the others have gone on for two minutes.
        "FailedMount"
            if event.message.starts_with("Unable to attach or mount")
                && event.message.contains("timed out")
                && events.len() > 1 =>
        {
            None
        }
        "FailedMount" | "FailedAttachVolume" | "FailedMapVolume" => {
            let text = quote::message(&event.message);
            // A controller publishes the root certificate a moment after the namespace is made.
            let lasting = missing_reference(&text).filter(|_| !text.contains("kube-root-ca.crt"));
            let passes = [
                "kube-root-ca.crt",
                "failed to sync",
                "not registered",
                "not found in the list of registered",
            ];
            let may_pass = is_new && passes.iter().any(|words| text.contains(words));
            let remedy = "provide that volume, or start its storage driver";
            Some(
                lasting
                    .unwrap_or_else(|| Cause::new("volume-unavailable", text, remedy).tentative_if(may_pass)),
            )
        }
        "FailedCreatePodSandBox" => {
            // Each attempt has an id of its own.
            let error = quote::runtime_error(&event.message);
            let is_id = |part: &str| part.len() == 64 && part.bytes().all(|byte| byte.is_ascii_hexdigit());
            let error = error
                .split('"')
                .map(|part| if is_id(part) { "..." } else { part })
                .collect::<Vec<_>>()
                .join("\"");
            let remedy = "mend the network plugin or the container runtime on its node";
            Some(
                Cause::new("sandbox-failed", format!("its sandbox cannot be created: {error}"), remedy)
                    .tentative_if(is_new),
            )
        }
        _ => None,
    })
}

/// The scheduler says only that a pod's claim is not bound. The claim's Events say why.
pub fn of_claims<'a>(pods: impl IntoIterator<Item = &'a Pod>, warnings: &Warnings<'_>) -> Vec<Cause> {
    let mut causes = BTreeMap::new();
    for pod in pods
        .into_iter()
        .filter(|pod| pod.refusal.as_ref().is_some_and(|why| why.to_lowercase().contains("volume")))
    {
        for claim in &pod.claims {
            let events = warnings.about("PersistentVolumeClaim", [&pod.namespace, claim, ""]);
            let Some(event) = events.first() else { continue };
            let text = format!("the claim {claim} has no volume: {}", quote::message(&event.message));
            let mut cause = Cause::new(
                "volume-unavailable",
                text,
                "provide its storage class, or start its storage driver",
            )
            .shown_by(&["describe", "-n", &pod.namespace, &format!("pvc/{claim}")]);
            cause.objects.push(format!("persistentvolumeclaim/{}/{claim}", pod.namespace));
            causes.insert((&pod.namespace, claim), cause);
        }
    }
    causes.into_values().collect()
}
