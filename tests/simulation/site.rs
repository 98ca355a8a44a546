//! The site's Secrets as the server has them, and the rules for a change of the active generation.

use std::collections::BTreeSet;
use std::rc::Rc;

use k8s_openapi::ByteString;
use serde_json::Value;

use super::facts::list;
use super::model::{Objects, SECRETS};
use super::scenario::Numbering;
use super::world::{State, World};

pub fn head_path() -> String {
    format!("{SECRETS}/nodestrap.site")
}

pub fn page_path() -> String {
    format!("{SECRETS}/nodestrap.inventory.0")
}

/// The JSON in the head or a page. It is null if there is none.
pub fn content(secret: Option<&Rc<Value>>) -> Rc<Value> {
    let decode = |secret: &Rc<Value>| {
        let ByteString(json) = serde_json::from_value(secret["data"]["content.json"].clone()).unwrap();
        serde_json::from_slice::<Value>(&json).unwrap()
    };
    secret.map(decode).unwrap_or_default().into()
}

pub fn active(head: &Value) -> &Value {
    list(&head["generations"]).last().unwrap_or(&Value::Null)
}

pub fn part_paths(generation: &Value) -> impl Iterator<Item = String> {
    let parts = &generation["parts"];
    (0..parts["count"].as_u64().unwrap_or(0))
        .map(|part| format!("{SECRETS}/{}.{part}", parts["prefix"].as_str().unwrap()))
}

pub fn is_whole(generation: &Value, objects: &Objects) -> bool {
    part_paths(generation).all(|path| objects.contains_key(&path))
}

/// Who has written the head.
#[derive(Clone)]
pub enum Proposer {
    /// It has the editions that this machine's files have been since it was imaged.
    Machine(BTreeSet<usize>),
    Push {
        allows_downgrade: bool,
    },
    Rollback,
}

/// What is wrong with the last write, if it went to the site's Secrets.
pub fn fault_in_write(world: &World, proposer: &Proposer, path: &str) -> Option<String> {
    let states = world.states.borrow();
    let [.., before, after] = &states[..] else { return None };
    let [old, new] = [before, after].map(|state| active(&state.head));
    if list(&after.head["generations"])
        .iter()
        .any(|kept| is_whole(kept, &before.objects) && !is_whole(kept, &after.objects))
    {
        return Some(format!("deleted {path}, which a generation needs"));
    }
    if path != head_path() || (old["number"] == new["number"] && before.edition == after.edition) {
        return None;
    }
    let Some((from, to)) = before.edition.zip(after.edition) else {
        // A first head may have any edition. One that follows a deleted head must be a copy of an earlier one.
        let earlier = &states[world.replaced_at.get()..states.len() - 1];
        let has_run =
            earlier.iter().rev().take_while(|state| state.edition.is_none()).all(|state| state.has_reports);
        let is_copy = earlier.iter().any(|state| state.head == after.head)
            || head_before_backup(&states[..=world.replaced_at.get()]) == Some(&after.head);
        let is_guess = matches!(proposer, Proposer::Machine(_)) && has_run && !is_copy;
        return is_guess.then(|| "made a new site where one had been deleted".into());
    };
    if new["number"].as_u64() <= old["number"].as_u64() {
        return Some("made a generation whose number is not higher".into());
    }
    if !states[..].iter().rev().any(|state| is_whole(new, &state.objects)) {
        return Some("made a generation active that was never whole".into());
    }
    let is_allowed = match proposer {
        Proposer::Machine(_) if new["health"]["rollback"].is_object() => {
            let last_healthy =
                list(&before.head["generations"]).iter().rfind(|kept| kept["wasReady"] == true);
            world.scenario.workloads.is_some_and(|workloads| workloads.rolls_back)
                && last_healthy.is_some_and(|healthy| healthy["digest"] == new["digest"])
                && old["health"]["trial"].is_object()
        }
        Proposer::Machine(editions) => {
            let failed = &before.head["failed"];
            // A machine whose files have failed is still current, as long as the generation before them is active.
            let gave_way = |edition: &usize| failed[world.digest_of(*edition)] == old["digest"];
            failed[world.digest_of(to)].is_null()
                && (editions.contains(&from)
                    || editions.iter().any(gave_way)
                    || is_higher(world, &before.head, to))
        }
        Proposer::Push { allows_downgrade } => {
            let is_retry = to == from && old["health"]["failure"].is_object();
            *allows_downgrade || to > from || is_retry || world.scenario.numbering != Numbering::Version
        }
        Proposer::Rollback => {
            let takes_back = new["health"]["rollback"].is_object();
            let is_target =
                |kept: &Value| kept["digest"] == new["digest"] && (!takes_back || kept["wasReady"] == true);
            list(&before.head["generations"]).iter().any(is_target)
        }
    };
    (!is_allowed).then(|| format!("replaced edition {from} by {to}, which it had no right to"))
}

/// The last head that a restored cluster had before its backup was taken. The last state is the restored one.
fn head_before_backup(states: &[State]) -> Option<&Rc<Value>> {
    let backup =
        states.iter().position(|state| Rc::ptr_eq(&state.objects, &states[states.len() - 1].objects))?;
    states[..=backup].iter().rfind(|state| state.edition.is_some()).map(|state| &state.head)
}

/// Whether the edition is new to the site, with a higher version or revision.
fn is_higher(world: &World, head: &Value, edition: usize) -> bool {
    let seen = Vec::from_iter(list(&head["seen"]).iter().filter_map(|digest| world.edition_of(digest)));
    // A push may have made the site forget its higher versions.
    let floor = match world.scenario.numbering {
        Numbering::None => return false,
        Numbering::Version if world.has_forced_push.get() => seen.last(),
        Numbering::Version | Numbering::Revision => seen.iter().max(),
    };
    !seen.contains(&edition) && Some(&edition) > floor
}
