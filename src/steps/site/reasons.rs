//! Why the step `site` does not hold.

use crate::graph::{Reason, ReasonKind};
use crate::input::text;
use crate::site::Generation;
use crate::site::migration::Obstacle;
use crate::site::store::{self, Unreadable, UnreadableSecret};

/// `remedy` is for a Secret that is missing or damaged.
fn unreadable(what: &str, unreadable: &UnreadableSecret, remedy: &str) -> Reason {
    let remedy = if unreadable.cause == Unreadable::LaterRelease { "upgrade nodestrap" } else { remedy };
    let cause = format!("{unreadable}, so {what} cannot be read");
    ReasonKind::Blocked.reason("generation-unreadable", cause, remedy).about([&unreadable.secret])
}

pub fn head_unreadable(secret: UnreadableSecret) -> Reason {
    unreadable("the site", &secret, "restore it from a backup, or delete it and run nodestrap push")
}

/// The nodes say that there was a site. Whichever machine started first would otherwise decide what it runs.
pub fn head_missing() -> Reason {
    let missing = UnreadableSecret::new(store::head_address(), Unreadable::Missing);
    unreadable("the site", &missing, "restore it from a backup, or run nodestrap push")
}

pub fn content_unreadable(generation: &Generation, secret: &UnreadableSecret) -> Reason {
    unreadable(
        &generation.title(),
        secret,
        "start an agent whose files match it, or run nodestrap push or rollback",
    )
}

pub fn changing() -> Reason {
    ReasonKind::Settling.reason("generation-replaced", "the site is changing", "give it a moment")
}

pub fn loading(what: &str) -> Reason {
    ReasonKind::Loading.reason("rendering", format!("loading {what}"), "give it a moment")
}

/// The step `facts` or `overlays` says why.
pub fn files_pending() -> Reason {
    ReasonKind::Settling.reason(
        "rendering",
        "this machine's files have not been rendered yet",
        "give it a moment",
    )
}

pub fn not_current(active: &Generation) -> Reason {
    let cause = format!(
        "this machine's files have changed, but the machine was outdated, so they do not replace the active {}",
        active.title()
    );
    let remedy = "to make them the site's, raise version in them or run nodestrap push";
    ReasonKind::Blocked.reason("machine-not-current", cause, remedy)
}

pub fn migration_held_up(obstacle: Obstacle) -> Reason {
    match obstacle {
        Obstacle::Unreadable(record) => {
            let cause = format!("{record}, so the earlier release's records cannot be migrated");
            ReasonKind::Blocked
                .reason("record-unreadable", cause, "restore it from a backup, or delete it")
                .about([record.secret])
        }
        Obstacle::NotCarried(records) => {
            let lines = records.iter().map(|(record, agent)| format!("{record} (from {agent})"));
            let cause = format!(
                "this machine's files differ from those that the earlier release applied, by {}",
                text::some_of(lines, ", ")
            );
            let remedy = "upgrade the node that has them, or set version here to make these files the site's";
            let reason = ReasonKind::Waiting.reason("migration-awaited", cause, remedy);
            reason.about(records.iter().map(|(record, _)| record)).showing_remedy()
        }
    }
}
