//! What each edition removes. The first also removes an object that the second applies.

use serde_json::Value;

use super::manifests;
use super::model::{DAEMONSETS, Objects};
use super::world::World;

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

pub fn is_removed(world: &World, edition: usize, name: &str) -> bool {
    world.scenario.has_patches && edition == 0 && name == CONTESTED
}
