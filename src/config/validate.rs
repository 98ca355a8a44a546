//! Checks that span several keys, and so can only be made once the layers are merged.

use std::collections::BTreeSet;

use super::{Origins, Settings};
use crate::text::InputError;

pub fn check(settings: &Settings, origins: &Origins) -> Result<(), InputError> {
    if settings.kubeconfig.as_ref().is_some_and(|path| path.as_os_str().is_empty()) {
        return Err(origins
            .of(&["kubeconfig"])
            .error("kubeconfig is empty; name a file, or leave the key out"));
    }
    check_infra(settings, origins)
}

fn check_infra(Settings { infra, .. }: &Settings, origins: &Origins) -> Result<(), InputError> {
    let (min, count) = (infra.min, infra.count);
    let named = infra.names.iter().collect::<BTreeSet<_>>().len();
    if infra.labels.is_empty() && infra.enabled {
        let cause = "infra.labels is empty; give a label, or set infra.enabled = false";
        return Err(origins.of(&["infra.labels"]).error(cause));
    }
    if named == 0 && min > count {
        let cause =
            format!("infra.min ({min}) is above infra.count ({count}), so ready could never be reached");
        return Err(origins.of(&["infra.min", "infra.count"]).error(cause));
    }
    if named > 0 && usize::from(min) > named {
        let cause =
            format!("infra.min ({min}) is above the {named} in infra.names, so ready could never be reached");
        return Err(origins.of(&["infra.min"]).error(cause));
    }
    Ok(())
}
