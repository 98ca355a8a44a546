//! What each edition removes. The first also removes an object that the second applies.

use serde_json::Value;

use super::manifests;
use super::model::{CONFIGMAPS, DAEMONSETS, Objects};
use super::world::{State, World};

const CONTESTED: &str = manifests::NAMES[2];

pub fn tables(edition: usize) -> impl Iterator<Item = String> {
    let proxy = "absent.proxy = { resource = 'daemonset/kube-proxy', namespace = 'kube-system' }".into();
    let contested = (edition == 0).then(|| format!("absent.contested.resource = 'configmap/{CONTESTED}'"));
    [proxy].into_iter().chain(contested)
}

pub fn path() -> String {
    format!("{DAEMONSETS}/kube-proxy")
}

pub fn unwanted(objects: &Objects) -> Option<&Value> {
    objects.get(&path()).map(|daemonset| &**daemonset)
}

/// Whether an agent of that edition deleted the contested object while the record did not hold it.
pub fn is_fair(world: &World, edition: usize, path: &str) -> bool {
    let states = world.states.borrow();
    let [.., before, after] = &states[..] else { return false };
    let found = |state: &State| state.objects.get(path).cloned();
    let mut past = states.iter().rev().skip(1).take_while(|state| found(state) == found(before));
    world.scenario.has_patches
        && (edition, path, found(after)) == (0, &format!("{CONFIGMAPS}/{CONTESTED}"), None)
        && past.any(|state| manifests::in_force(&state.objects) != Some(1))
}
