//! The container images that an object or a patch names.

use serde_json::Value;

use crate::input::decrypted::scalars;

const CONTAINER_LISTS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];

/// In a built-in type these are the images of containers and of volumes. In a custom resource, every field `image` counts too.
pub fn images_in(object: &Value, is_custom: bool) -> Vec<&str> {
    let mut images = Vec::new();
    let mut pending = vec![object];
    while let Some(value) = pending.pop() {
        pending.extend(value.as_array().into_iter().flatten());
        for (key, field) in value.as_object().into_iter().flatten() {
            let pointer = match key.as_str() {
                "volumes" => "/image/reference",
                list if CONTAINER_LISTS.contains(&list) => "/image",
                "image" if is_custom => {
                    images.extend(field.as_str());
                    ""
                }
                _ => "",
            };
            let items = field.as_array().into_iter().flatten().filter(|_| !pointer.is_empty());
            images.extend(items.filter_map(|item| item.pointer(pointer)?.as_str()));
            pending.extend((!["labels", "annotations"].contains(&key.as_str())).then_some(field));
        }
    }
    images.into_iter().map(str::trim).filter(|image| !image.is_empty()).collect()
}

/// Whether a text in it seems to name an image in a way that [`images_in`] cannot read, as a flag or a pod's manifest does.
pub fn hints_at_images(object: &Value) -> bool {
    let hints = |text: &str| {
        ["image:", "image=", "\"image\":", "-image"].iter().any(|hint| text.contains(hint))
            || text.contains("IMAGE")
    };
    ["spec", "data"].iter().filter_map(|part| object.get(part)).flat_map(scalars).any(|text| hints(&text))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_custom_resource_has_images_outside_its_containers_and_volumes() {
        let pod = json!({ "initContainers": [{ "image": "a" }], "containers": [{ "name": "x" }], "volumes": [{ "image": { "reference": "b" } }] });
        let object = json!({ "metadata": { "labels": { "image": "label" } }, "spec": { "image": "c", "job": { "template": pod } } });
        let found = |is_custom| std::collections::BTreeSet::from_iter(images_in(&object, is_custom));
        assert_eq!((found(false), found(true)), (["a", "b"].into(), ["a", "b", "c"].into()));
    }
}
