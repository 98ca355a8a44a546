//! A table that only switches a step off, under a misspelt name. The step that was meant would stay on.

use super::layers::Layers;
use crate::input::InputError;

/// Each stub is compared with each other table.
const MAX_COMPARISONS: usize = 200_000;

pub fn check(layers: &Layers) -> Result<(), InputError> {
    let (whole, stubs): (Vec<_>, Vec<_>) =
        layers.step_tables().into_iter().partition(|(_, has_content)| *has_content);
    let stubs = stubs.iter().filter(|(stub, _)| !layers.is_enabled(stub));
    let pairs = stubs.flat_map(|(stub, _)| whole.iter().map(move |(other, _)| (stub, other)));
    let Some((stub, meant)) = pairs.take(MAX_COMPARISONS).find(|(stub, other)| is_typo(stub, other)) else {
        return Ok(());
    };
    let stub = stub.join(".");
    let cause = format!(
        "{stub} is switched off, and no file says what it does; did you mean {}? If not, delete this table",
        meant.join(".")
    );
    Err(layers.origins.of(&[&stub]).error(cause))
}

fn is_typo(typed: &[String], known: &[String]) -> bool {
    let ([typed_kind, typed], [kind, name]) = (typed, known) else { return false };
    let [typed, name] = [typed, name].map(|name| name.to_lowercase().replace(['-', '_'], ""));
    // `pool1` and `pool2` are two steps.
    let digits = |name: &str| name.replace(|c: char| !c.is_ascii_digit(), "");
    let allowed = if name.len() > 6 { 2 } else { usize::from(name.len() > 2) };
    typed == name
        || (typed_kind == kind
            && digits(&typed) == digits(&name)
            && strsim::osa_distance(&typed, &name) <= allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_typo_is_a_near_name_of_the_same_kind_or_the_same_name_of_another() {
        let keys = |step: &str| Vec::from_iter(step.split('.').map(str::to_owned));
        for (typed, known, expected) in [
            ("apply.storag", "apply.storage", true),
            ("apply.cin", "apply.cni", true),
            ("apply.Pull_Secret", "apply.pull-secret", true),
            ("helm.storage", "apply.storage", true),
            ("helm.storag", "apply.storage", false),
            ("apply.pool1", "apply.pool2", false),
            ("apply.a", "apply.b", false),
            ("apply.egress", "apply.storage", false),
        ] {
            assert_eq!(is_typo(&keys(typed), &keys(known)), expected, "{typed}");
        }
    }
}
