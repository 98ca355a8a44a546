//! What a person asks for, and which generation a rollback goes back to. There is no I/O here.

use super::error::PushError;
use crate::input::text;
use crate::site::{Files, Generation, Head, Offer};

pub enum Intent {
    Push { files: Box<Files>, allow_downgrade: bool },
    Rollback { to: Option<u64> },
}

pub fn check_version(head: &Head, offer: &Offer, allow_downgrade: bool) -> Result<(), PushError> {
    match head.active() {
        Some(active) if offer.version < active.version && !allow_downgrade => {
            Err(PushError::Downgrade(offer.version.clone(), active.title()))
        }
        _ => Ok(()),
    }
}

/// The generation whose content a rollback makes active.
///
/// Without `to`, it undoes the last change. If that has been undone already, the target is the active generation.
/// So a second rollback changes nothing, and never brings back what has just failed.
pub fn rollback_target(head: &Head, to: Option<u64>) -> Result<&Generation, PushError> {
    let active = head.active().ok_or_else(PushError::no_site)?;
    let target = match (to, head.last_change()) {
        (Some(number), _) => head.generations.iter().find(|kept| kept.number == number),
        (None, Some(change)) if change.digest == active.digest => head.content_before(change),
        (None, _) => Some(active),
    };
    target.ok_or_else(|| {
        let numbers = text::join(head.generations.iter().map(|kept| kept.number), ", ");
        let wanted =
            to.map_or("earlier generation to go back to".into(), |number| format!("generation {number}"));
        PushError::NoSuchGeneration(format!("the site has no {wanted}; it keeps {numbers}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rollback_undoes_the_last_change_once_and_passes_over_what_has_failed() {
        for (history, expected) in [
            ("a b", Some(1)),
            ("a b:failed", Some(1)),
            ("a b:failed b:failed", Some(1)),
            ("a b:failed c", Some(1)),
            ("a b a:rollback", Some(3)),
            ("a b:failed a:rollback", Some(3)),
            ("a b:failed a:rollback c", Some(3)),
            ("a b a:rollback:failed b:rollback", Some(1)),
            ("a", None),
            ("", None),
        ] {
            let head = Head::sketch(history);
            assert_eq!(rollback_target(&head, None).ok().map(|target| target.number), expected, "{history}");
        }
    }
}
