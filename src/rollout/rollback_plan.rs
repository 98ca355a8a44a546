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
use crate::push::rollback_target;

/// With `to`, each site goes to its own generation of that number. `on_site` is called when a site has answered.
pub async fn plan_rollback(sites: &[NamedSite], to: Option<u64>, on_site: impl Fn()) -> Rollout {
    let read = async |(position, site)| (position, Snapshot::read(&cluster_of(site)).await);
    let answers = stream::iter(sites.iter().enumerate()).map(read).buffer_unordered(sites_at_once());
    let mut answers: Vec<_> = answers.inspect(|_| on_site()).collect().await;
    answers.sort_by_key(|(position, _)| *position);

    let heads = Vec::from_iter(answers.iter().filter_map(|(_, answer)| Some(&*answer.as_ref().ok()?.head)));
    let change = LastChange::among(&heads, clock::wall()).filter(|_| to.is_none());
    let mut rollout = Rollout::new(text::fingerprint(&format!(
        "rollback {to:?} {:?}",
        change.as_ref().map(LastChange::id)
    )));
    rollout.subject = change.as_ref().map(|change| format!("The last change is {change}."));
    // A bad change may have cut off its canary. The other sites would then all go back from a good change.
    let is_first_unread = answers.first().is_some_and(|(_, answer)| answer.is_err());
    let doubt = sites.first().zip(change.as_ref()).filter(|_| is_first_unread).map(|(first, change)| {
        format!(
            "{} comes first and cannot be read, so it may have a later change than these; to undo {change}, name one of these first",
            first.name
        )
    });

    for (site, (position, answer)) in sites.iter().zip(answers) {
        match (answer, &doubt) {
            (Err(error), _) => rollout.results.push(SiteResult::passed_over(position, &error)),
            (Ok(_), Some(doubt)) => {
                let skipped = SiteResult::new(position, SiteOutcome::Skipped);
                rollout.results.push(skipped.because("last-change-unknown", doubt.clone()));
            }
            (Ok(snapshot), None)
                if change.as_ref().is_some_and(|change| !change.is_last_in(&snapshot.head)) =>
            {
                rollout.add_settled(position, snapshot)
            }
            (Ok(snapshot), None) => match rollback_target(&snapshot.head, to).cloned() {
                Ok(target) => {
                    let need = snapshot.need(&target.digest);
                    rollout.add(position, site, snapshot, need, Goal::Rollback(target.into()))
                }
                Err(error) => rollout.results.push(SiteResult::passed_over(position, &error)),
            },
        }
    }
    rollout
}
