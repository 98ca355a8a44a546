//! The start of a rollback: every site is read, to find the last change and the sites that have it.
//!
//! A push may have stopped halfway. The sites that it never reached must not go back by one more generation.

use futures::{StreamExt, stream};

use super::job::Goal;
use super::last_change::LastChange;
use super::plan::Rollout;
use super::result::{SiteOutcome, SiteResult};
use super::snapshot::{Snapshot, cluster_of};
use crate::clock;
use crate::fleet::{NamedSite, sites_at_once};
use crate::input::text;
use crate::push::{PushError, rollback_target};
use crate::site::{Generation, Head};

/// With `to`, each site goes to its own generation of that number. `on_site` is called when a site has answered.
pub async fn plan_rollback(sites: &[NamedSite], to: Option<u64>, on_site: impl Fn()) -> Rollout {
    let read = async |(position, site)| (position, Snapshot::read(&cluster_of(site)).await);
    let answers = stream::iter(sites.iter().enumerate()).map(read).buffer_unordered(sites_at_once());
    let mut answers: Vec<_> = answers.inspect(|_| on_site()).collect().await;
    answers.sort_by_key(|(position, _)| *position);
    let answers = Vec::from_iter(answers.into_iter().map(|(_, answer)| answer));

    let heads = Vec::from_iter(answers.iter().flatten().map(|snapshot| &*snapshot.head));
    let change = LastChange::among(&heads, clock::wall()).filter(|_| to.is_none());
    let mut rollout = Rollout::new(text::fingerprint(&format!(
        "rollback {to:?} {:?}",
        change.as_ref().map(|change| &change.key)
    )));
    rollout.subject = change.as_ref().map(|change| format!("The last change is {change}."));
    let refusal = change.as_ref().and_then(|change| refusal(change, sites, &answers, &heads));

    for (position, (site, answer)) in sites.iter().zip(answers).enumerate() {
        let snapshot = match (answer, &refusal) {
            (Ok(snapshot), None) => snapshot,
            (Ok(_), Some(cause)) => {
                let skipped = SiteResult::new(position, SiteOutcome::Skipped);
                rollout.results.push(skipped.because("last-change-unknown", cause.clone()));
                continue;
            }
            (Err(error), _) => {
                rollout.results.push(SiteResult::passed_over(position, &error));
                continue;
            }
        };
        match target(&snapshot.head, &rollout.id, change.as_ref(), to) {
            Ok(Some(target)) => {
                let need = snapshot.need(&target.digest);
                rollout.add(position, site, snapshot, need, Goal::Rollback(target.into()))
            }
            Ok(None) => rollout.add_up_to_date(position, snapshot),
            Err(error) => rollout.results.push(SiteResult::passed_over(position, &error)),
        }
    }
    rollout
}

/// It is `None` for a site that does not have the change.
fn target(
    head: &Head,
    rollout: &str,
    change: Option<&LastChange>,
    to: Option<u64>,
) -> Result<Option<Generation>, PushError> {
    // Tries that have failed may have pushed the first target out of the generations that are kept. They have its content.
    let mut rollbacks = head.generations.iter().rev().take_while(|kept| kept.is_rollback);
    if let Some(earlier_try) = rollbacks.find(|kept| kept.rollout.as_deref() == Some(rollout)) {
        return Ok(Some(earlier_try.clone()));
    }
    if change.is_some_and(|change| !change.is_last_in(head)) {
        return Ok(None);
    }
    Ok(Some(rollback_target(head, to)?.clone()))
}

/// Why no site may go back, if that is so.
fn refusal(
    change: &LastChange,
    sites: &[NamedSite],
    answers: &[Result<Snapshot, PushError>],
    heads: &[&Head],
) -> Option<String> {
    let unread = sites.iter().zip(answers).filter(|(_, answer)| answer.is_err());
    let unread = text::non_empty(text::some_of(unread.map(|(site, _)| &site.name), ", "))?;
    if change.is_safe_to_undo(heads, answers.first().is_some_and(Result::is_err), clock::wall()) {
        return None;
    }
    // Only a site that still runs the change can confirm it.
    let runs_change =
        |head: &Head| change.is_last_in(head) && head.active().is_some_and(|active| !active.is_rollback);
    let (example, _) = sites
        .iter()
        .zip(answers)
        .find(|(_, answer)| answer.as_ref().is_ok_and(|read| runs_change(&read.head)))?;
    Some(format!(
        "{unread} cannot be read, and may have a later change; to undo {change} anyway, first roll back {} alone",
        example.path.display()
    ))
}
