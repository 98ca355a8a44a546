//! Whose files count. This is the table in `docs/generations.md`, as one pure function.

use super::head::{Generation, Head, LastSeen, Offer};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ruling {
    /// The files give the active generation, or have no enabled step and find no site.
    NothingToDo,
    /// The files become the next generation.
    Propose(Cause),
    /// The files have changed, and only a person can say whether they are meant to count.
    Blocked,
    /// The machine keeps the active generation, and says that its files differ.
    Outdated,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cause {
    NoSite,
    /// Rendered with the active generation's facts, the files give that generation.
    NewFacts,
    HigherVersionOrRevision,
    /// A current machine has other files.
    Changed,
}

/// `last_seen` is what this machine's files gave before. A machine that the site has never seen has none, and so its files
/// have not changed. The first row that fits counts.
pub fn rule(head: &Head, offer: &Offer, last_seen: Option<&LastSeen>) -> Ruling {
    let Some(active) = head.active() else {
        return if offer.is_idle { Ruling::NothingToDo } else { Ruling::Propose(Cause::NoSite) };
    };
    if offer.digest == active.digest {
        return Ruling::NothingToDo;
    }
    // The keys are the digests of generations that failed. Each value is the digest of the one that stayed in its place.
    if head.failed.keys().any(|failed| offer.gives(failed)) {
        return Ruling::Outdated;
    }
    if gives_active_with_its_facts(offer, active) {
        return Ruling::Propose(Cause::NewFacts);
    }
    let is_new = !head.seen.iter().any(|seen| offer.gives(seen));
    if is_new && is_higher(offer, head) {
        return Ruling::Propose(Cause::HigherVersionOrRevision);
    }
    let Some(last_seen) = last_seen else { return Ruling::Outdated };
    let has_changed = !offer.gives(&last_seen.digest);
    let is_current =
        last_seen.gave(&active.digest) || head.failed.get(&last_seen.digest) == Some(&active.digest);
    if has_changed && is_current {
        return Ruling::Propose(Cause::Changed);
    }
    if (has_changed || last_seen.is_blocked) && is_new && offer.version >= active.version {
        return Ruling::Blocked;
    }
    Ruling::Outdated
}

/// Whether making the files the next generation takes the site back.
pub fn goes_back(head: &Head, offer: &Offer) -> bool {
    let has_run_before = head.seen.iter().any(|seen| offer.gives(seen));
    head.active().is_some_and(|active| {
        offer.version < active.version || (has_run_before && !offer.gives(&active.digest))
    })
}

fn gives_active_with_its_facts(offer: &Offer, active: &Generation) -> bool {
    let Some(facts) = &active.facts else { return false };
    offer.other_renderings.contains(&(facts.all.clone(), Some(active.digest.clone())))
}

/// A new step's revision must exceed every known revision, as it may be a step that was renamed.
fn is_higher(offer: &Offer, head: &Head) -> bool {
    let highest_of_all = head.revisions.values().copied().max().unwrap_or(0);
    let is_raised = |(step, revision)| revision > head.revisions.get(step).unwrap_or(&highest_of_all);
    offer.version > head.highest_version || offer.revisions.iter().any(is_raised)
}

#[cfg(test)]
mod tests;
