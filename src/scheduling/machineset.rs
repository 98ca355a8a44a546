//! A MachineSet's taints, and the annotation from which the autoscaler learns them while the set
//! has no machine to look at.

use serde_json::Value;

use super::label::{LabelKey, LabelValue};
use super::owned::{Claim, Owned};
use super::taint::Taint;

pub const ANNOTATION: &str = "capacity.cluster-autoscaler.kubernetes.io/taints";
pub const STEP: &str = "machinesets";

/// Whose autoscaler reads the set.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Autoscaler {
    /// It reads the annotation. From 1.36 it reads the spec too, and an entry overrides the taint with the
    /// same key and effect.
    #[default]
    Upstream,
    /// It reads the spec, and adds the annotation's entries to that.
    OpenShift,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct MachineSet {
    pub autoscaler: Autoscaler,
    pub taints: Vec<Taint>,
    /// What is wrong with the rest of `spec.template.spec.taints`.
    pub malformed: Vec<String>,
    /// The annotation's entries, as they are written.
    pub entries: Vec<String>,
    pub owned: Owned,
}

impl MachineSet {
    pub fn new(taints: Option<&Value>, annotation: Option<&str>, owned: Owned) -> Self {
        let entries = annotation.unwrap_or_default().split(',').filter(|entry| !entry.is_empty());
        let mut set = Self { entries: entries.map(str::to_owned).collect(), owned, ..Self::default() };
        match taints {
            None | Some(Value::Null) => {}
            Some(Value::Array(items)) => {
                for (item, number) in items.iter().zip(1..) {
                    match read_taint(item) {
                        Ok(taint) => set.taints.extend((!set.taints.contains(&taint)).then_some(taint)),
                        Err(cause) => set.malformed.push(format!("taint {number}: {cause}")),
                    }
                }
            }
            Some(_) => set.malformed.push("the taints are not a list".into()),
        }
        set
    }

    fn has(&self, entry: &str) -> bool {
        entry.parse().is_ok_and(|taint| self.taints.contains(&taint))
    }

    /// Any agent's: what is mirrored follows from the MachineSet, not from a configuration.
    fn is_ours(&self, entry: &str) -> bool {
        self.owned.claims.iter().any(|claim| claim.step == STEP && claim.has_taint(entry))
    }

    /// Whether someone else's entry takes the taint's place.
    fn is_overridden(&self, taint: &Taint) -> bool {
        let displaces = |entry: &String| entry.parse().is_ok_and(|stated: Taint| stated.displaces(taint));
        self.autoscaler == Autoscaler::Upstream
            && self.entries.iter().any(|entry| displaces(entry) && !self.is_ours(entry))
    }

    /// Taints that the annotation neither has nor overrides. The autoscaler trims nothing, so neither does this.
    pub fn missing(&self) -> impl Iterator<Item = &Taint> {
        let is_stated = |taint: &Taint| self.entries.iter().any(|entry| entry.parse().as_ref() == Ok(taint));
        self.taints.iter().filter(move |&taint| !is_stated(taint) && !self.is_overridden(taint))
    }

    /// Whether an entry is unreadable, is ours and out of date, or gives the autoscaler a second value for a
    /// taint. One with a key or an effect of its own is none of these: the kubelet's settings can add taints too.
    pub fn is_at_odds(&self, entry: &str) -> bool {
        let Ok(stated) = entry.parse::<Taint>() else { return true };
        let is_second = self.autoscaler == Autoscaler::OpenShift
            && self.taints.iter().any(|taint| taint.displaces(&stated));
        !self.has(entry) && (self.is_ours(entry) || is_second)
    }

    /// The entries once those at odds are mended or gone, and nothing is missing.
    pub fn repaired(&self) -> Vec<String> {
        let trimmed = self.entries.iter().map(|entry| entry.trim()).filter(|entry| !self.is_at_odds(entry));
        let sound = Self { entries: trimmed.map(str::to_owned).collect(), ..self.clone() };
        let missing =
            sound.missing().filter(|_| self.autoscaler == Autoscaler::Upstream).map(Taint::to_string);
        sound.entries.iter().cloned().chain(missing).collect()
    }

    /// The entries and the record of ours, once in step with the taints. `None` if they are.
    pub fn mirrored(&self, agent: &str) -> Option<(Vec<String>, Owned)> {
        // A taint that cannot be read may be the one that an entry stands for.
        let is_desired = |entry: &str| self.has(entry) || !self.malformed.is_empty();
        let is_overridden = |entry: &str| entry.parse().is_ok_and(|taint| self.is_overridden(&taint));
        let stays = |entry: &&String| !self.is_ours(entry) || (is_desired(entry) && !is_overridden(entry));
        let added: Vec<_> = self.missing().map(Taint::to_string).collect();
        let entries: Vec<_> = self.entries.iter().filter(stays).chain(&added).cloned().collect();
        if entries == self.entries {
            return None;
        }
        let ours = entries.iter().filter(|entry| self.is_ours(entry) || added.contains(entry));
        let mut owned = self.owned.clone();
        owned.claims.retain(|claim| claim.step != STEP);
        owned.set(Claim { taints: ours.cloned().collect(), ..Claim::new(STEP, agent) });
        Some((entries, owned))
    }
}

fn read_taint(item: &Value) -> Result<Taint, String> {
    let field = |name: &str| match item.get(name) {
        Some(Value::String(text)) => Ok(text.as_str()),
        None | Some(Value::Null) if name == "value" => Ok(""),
        _ => Err(format!("its {name} is missing or is not text")),
    };
    let key = field("key")?.parse::<LabelKey>()?;
    let value = field("value")?.parse::<LabelValue>()?;
    Ok(Taint::new(&key, &value, field("effect")?.parse()?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_our_entries_leave_with_their_taints_whichever_agent_wrote_them() {
        let taint = |key| json!({ "key": key, "effect": "NoSchedule" });
        let before = MachineSet::new(
            Some(&json!([taint("a"), taint("b")])),
            Some("a=:NoSchedule,junk"),
            Owned::default(),
        );
        let (entries, owned) = before.mirrored("cp-1").unwrap();
        assert_eq!(entries, ["a=:NoSchedule", "junk", "b:NoSchedule"]);
        let later = |taints: Value| {
            MachineSet::new(Some(&taints), Some(&entries.join(",")), owned.clone()).mirrored("cp-2")
        };
        assert_eq!(later(json!([taint("b")])), None);
        assert_eq!(later(json!([null])), None);
        assert_eq!(later(json!([])), Some((vec!["a=:NoSchedule".into(), "junk".into()], Owned::default())));
    }

    #[test]
    fn our_entry_gives_way_to_an_override_that_is_added_later() {
        let taints = json!([{ "key": "a", "value": "b", "effect": "NoSchedule" }]);
        let (_, owned) = MachineSet::new(Some(&taints), None, Owned::default()).mirrored("cp-1").unwrap();
        let both = MachineSet::new(Some(&taints), Some("a=x:NoSchedule,a=b:NoSchedule"), owned);
        assert_eq!(both.mirrored("cp-1"), Some((vec!["a=x:NoSchedule".into()], Owned::default())));
    }
}
