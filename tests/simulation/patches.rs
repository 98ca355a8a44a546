//! The patch of each edition, and the rules for making it and for the restart that follows.

use std::time::Duration;

use serde_json::Value;

use super::model::{DAEMONSETS, Objects, SYSTEM_CONFIGMAPS};
use super::world::{State, World};
use super::{facts, site};
use crate::clock;

const TOKEN: &str = "nodestrap/restart.dns";
/// How long a patch holds before it restarts anything.
const HOLD: Duration = Duration::from_secs(2);

pub fn table(edition: usize) -> String {
    let patch = format!("patch.data.upstream = '{edition}', restart = ['daemonset/net']");
    format!("patch.dns = {{ resource = 'configmap/dns', namespace = 'kube-system', {patch} }}")
}

pub fn path() -> String {
    format!("{SYSTEM_CONFIGMAPS}/dns")
}

pub fn live(objects: &Objects) -> Option<&Value> {
    objects.get(&path()).map(|map| &**map)
}

/// The edition whose patch the object has.
pub fn carried(objects: &Objects) -> Option<usize> {
    live(objects)?["data"]["upstream"].as_str()?.parse().ok()
}

fn due(objects: &Objects) -> Option<&str> {
    live(objects)?["metadata"]["annotations"][TOKEN].as_str()
}

fn rolled(objects: &Objects) -> Option<&str> {
    facts::daemonset(objects)?["spec"]["template"]["metadata"]["annotations"][TOKEN].as_str()
}

pub fn holds(objects: &Objects, edition: usize) -> bool {
    carried(objects) == Some(edition) && due(objects).is_none()
}

fn is_rollback(state: &State) -> bool {
    site::active(&state.head)["health"]["rollback"].is_object()
}

/// What is wrong with the last write, if it made a patch.
pub fn fault_in_write(world: &World, path: &str) -> Option<String> {
    let states = world.states.borrow();
    let [.., before, after] = &states[..] else { return None };
    let patched = carried(&after.objects);
    if path != self::path() || carried(&before.objects) == patched {
        return None;
    }
    let is_as_found = |state: &&State| live(&state.objects) == live(&before.objects);
    let mut past = states.iter().rev().skip(1).take_while(is_as_found);
    // A rollback puts back the value that the object had before the failed patch.
    let was_there = states[..states.len() - 1].iter().any(|state| carried(&state.objects) == patched);
    (!past.any(|state| state.edition == patched || (is_rollback(state) && was_there)))
        .then(|| "patched for a generation that is not active".into())
}

/// What is wrong with the last write as a part of a restart.
pub fn fault_in_restart(world: &World, path: &str) -> Option<&'static str> {
    let states = world.states.borrow();
    let [.., before, after] = &states[..] else { return None };
    let (old, new, earlier) = (&*before.objects, &*after.objects, &states[..states.len() - 1]);
    let ever = |found: fn(&Objects) -> Option<&str>, token, from: usize| {
        earlier[from..].iter().find(|state| found(&state.objects) == token).map(|state| state.since)
    };
    if path == format!("{DAEMONSETS}/net") && rolled(old) != rolled(new) {
        let token = rolled(new);
        if let Some(number) = token.and_then(|token| token.strip_prefix("rollback-")) {
            let is_back = |state: &State| {
                let active = site::active(&state.head);
                active["number"].as_u64() == number.parse().ok()
                    && is_rollback(state)
                    && carried(&state.objects) == state.edition
            };
            return (!earlier.iter().any(is_back))
                .then_some("restarted the DaemonSet before the patch was taken back");
        }
        let has_held = |state: &State| due(&state.objects) == token && carried(&state.objects).is_some();
        let is_ripe = |since| {
            earlier.windows(2).any(|pair| has_held(&pair[0]) && pair[1].since >= since + HOLD)
                || (has_held(before) && clock::since(since) >= HOLD)
        };
        return match ever(due, token, 0) {
            None => Some("restarted the DaemonSet with no patch"),
            Some(since) if !is_ripe(since) => Some("restarted the DaemonSet for a patch that had not held"),
            _ => ever(rolled, token, world.replaced_at.get())
                .map(|_| "restarted the DaemonSet twice for one patch"),
        };
    }
    match () {
        () if path != self::path() => None,
        () if live(new).is_none_or(|map| map["data"]["own"] != "kept") => {
            Some("lost a key of the patched object")
        }
        // A rollback has its restart in the inventory, unless that of the failed generation is still due.
        () if carried(old) != carried(new) && due(old) == due(new) && earlier.iter().any(is_rollback) => {
            let is_noted = |state: &State| state.page["objects"].to_string().contains("\"restart\"");
            (due(new).is_none() && !earlier.iter().any(is_noted))
                .then_some("took a patch back and noted no restart")
        }
        () if carried(old) != carried(new) => {
            (due(new).is_none() || due(new) == due(old)).then_some("patched and noted no restart")
        }
        () if due(new).is_some() => Some("noted a restart and changed nothing"),
        // A DaemonSet that is created after the patch needs no restart.
        () => {
            let mut since = earlier.iter().filter(|state| due(&state.objects) == due(old));
            let is_rolled = |state: &State| {
                rolled(&state.objects) == due(old) || facts::daemonset(&state.objects).is_none()
            };
            (!since.any(is_rolled)).then_some("ended a restart that was not made")
        }
    }
}
