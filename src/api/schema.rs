//! The fields of the built-in types, and how a patch or an apply merges each.
//!
//! A patch is folded into a manifest before there is a server to ask. So `schema.txt` holds what the
//! server publishes in its OpenAPI document. `tests/e2e/schema.rs` writes that file, and checks it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

const SCHEMA: &str = include_str!("schema.txt");
/// Stands in for a kind that the schema lacks.
const UNKNOWN_KIND: &str = "metadata,type=meta.v1.ObjectMeta";

/// Each type's name, with the rest of its line.
static TYPES: LazyLock<BTreeMap<&str, &str>> = LazyLock::new(|| {
    SCHEMA.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(' ')).collect()
});

/// The fields of a map. A map of free keys, such as `labels`, has none.
#[derive(Clone, Copy, Default)]
pub struct Type(&'static str);

/// The attributes of one field.
#[derive(Clone, Copy)]
pub struct Field(&'static str);

impl Type {
    /// A version that the schema lacks is taken to merge as the kind's other versions do.
    pub fn of_kind(api_version: &str, kind: &str) -> Self {
        let exact = TYPES.get(format!("{api_version}/{kind}").as_str()).map(|fields| Self(fields));
        exact.or_else(|| Self::of_any_kind(|found| found == kind)).unwrap_or(Self(UNKNOWN_KIND))
    }

    /// The first kind whose name fits.
    pub fn of_any_kind(is_meant: impl Fn(&str) -> bool) -> Option<Self> {
        let is_kind = |name: &str| name.rsplit_once('/').is_some_and(|(_, kind)| is_meant(kind));
        TYPES.iter().find(|(name, _)| is_kind(name)).map(|(_, fields)| Self(fields))
    }

    pub fn field(self, name: &str) -> Option<Field> {
        let mut fields = self.0.split(' ').map(|field| field.split_once(',').unwrap_or((field, "")));
        fields.find(|(found, _)| *found == name).map(|(_, attributes)| Field(attributes))
    }
}

impl Field {
    fn attribute(self, name: &str) -> Option<&'static str> {
        let mut attributes = self.0.split(',').map(|found| found.split_once('=').unwrap_or((found, "")));
        attributes.find(|(found, _)| *found == name).map(|(_, value)| value)
    }

    /// The type of its value or, for a list, of each item.
    pub fn inner(self) -> Type {
        Type(self.attribute("type").and_then(|name| TYPES.get(name)).copied().unwrap_or_default())
    }

    /// Whether a strategic merge patch merges into this list. Any other list is replaced.
    pub fn is_merged(self) -> bool {
        self.attribute("merge").is_some()
    }

    /// The field by which a strategic merge patch matches this list's items, if they are maps.
    pub fn merge_key(self) -> Option<&'static str> {
        self.attribute("mergeKey")
    }

    /// Whether a strategic merge patch replaces this map whole.
    pub fn is_replaced(self) -> bool {
        self.attribute("replace").is_some()
    }

    /// Whether its keys exclude each other, so that `kubectl apply` removes those that the manifest lacks.
    pub fn retains_keys(self) -> bool {
        self.attribute("retainKeys").is_some()
    }

    /// The fields by which server-side apply tells this list's items apart. A list of plain values that
    /// must all differ has none.
    pub fn unique_by(self) -> Option<Vec<&'static str>> {
        self.attribute("unique").map(|keys| keys.split_terminator('+').collect())
    }
}

pub fn has_group(group: &str) -> bool {
    TYPES.keys().any(|name| name.split_once('/').is_some_and(|(found, _)| found == group))
}

/// Whether any built-in type has a field of this name.
pub fn is_field_name(word: &str) -> bool {
    TYPES.values().any(|fields| Type(fields).field(word).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_services_ports_have_one_key_for_a_patch_and_two_for_an_apply() {
        let ports = Type::of_kind("v1", "Service").field("spec").unwrap().inner().field("ports").unwrap();
        assert!(ports.is_merged() && !ports.retains_keys());
        assert_eq!((ports.merge_key(), ports.unique_by()), (Some("port"), Some(vec!["port", "protocol"])));
    }

    #[test]
    fn a_version_that_is_gone_has_the_kinds_fields_and_an_unknown_kind_has_metadata() {
        assert!(Type::of_kind("batch/v1beta1", "CronJob").field("spec").is_some());
        let unknown = Type::of_kind("policy/v1beta1", "PodSecurityPolicy");
        assert!(unknown.field("spec").is_none());
        assert!(unknown.field("metadata").unwrap().inner().field("finalizers").unwrap().is_merged());
    }
}
