//! `nodestrap push SITE...` and `nodestrap rollback SITE...`.

mod groups;
mod progress;
mod recap;

use std::cell::RefCell;

use super::args::ChangeFlags;
use super::output::{self, Exit};
use crate::config::Flags;
use crate::fleet::{NamedSite, sites_at_once};
use crate::input::{InputError, Place, text};
use crate::report::journal::{self, Kind};
use crate::rollout::{self, BatchPolicy, Job, PushOptions, Rollout, SiteOutcome, SiteResult};
use crate::{loader, thread};
use groups::ChangeGroups;
use progress::Progress;
use recap::Recap;

/// A plan holds a site's objects, both as wanted and as they are.
const PREVIEWS_AT_ONCE: usize = 16;

pub async fn push(flags: &Flags, allow_downgrade: bool, change: &ChangeFlags) -> Result<Exit, InputError> {
    let sites = named_sites(flags, change)?;
    thread::limit_work_to(loader::renderings_at_once());
    let options = PushOptions { allow_downgrade, is_dry_run: change.dry_run };
    let bar = output::progress_bar(sites.len(), "are rendered");
    let planned = rollout::plan_push(flags, &sites, &options, || bar.inc(1)).await;
    bar.finish_and_clear();
    match planned {
        Ok(rollout) => Ok(carry_out(rollout, &sites, change).await),
        Err(errors) => {
            errors
                .iter()
                .for_each(|(site, error)| journal::note(Kind::BadInput, &format!("{site}: error: {error}")));
            output::tell(&format!(
                "The input is bad for {}, so no site was changed.",
                text::count(errors.len(), "site")
            ));
            Ok(Exit::BadInput)
        }
    }
}

pub async fn rollback(flags: &Flags, to: Option<u64>, change: &ChangeFlags) -> Result<Exit, InputError> {
    let sites = named_sites(flags, change)?;
    thread::limit_work_to(loader::renderings_at_once());
    let bar = output::progress_bar(sites.len(), "have answered");
    let rollout = rollout::plan_rollback(&sites, to, || bar.inc(1)).await;
    bar.finish_and_clear();
    Ok(carry_out(rollout, &sites, change).await)
}

fn named_sites(flags: &Flags, change: &ChangeFlags) -> Result<Vec<NamedSite>, InputError> {
    if let Some(missing) = change.sites.iter().find(|path| !path.exists()) {
        return Err(Place::file(missing).error("it does not exist"));
    }
    let mut sites = NamedSite::of_all(&change.sites);
    match (&flags.kubeconfig, sites.as_mut_slice()) {
        (None, _) => {}
        (Some(kubeconfig), [site]) => site.kubeconfig.clone_from(kubeconfig),
        (Some(_), _) => {
            let cause =
                "it would send all these sites to one cluster; put each site's kubeconfig into its folder";
            return Err(Place::named("--kubeconfig").error(cause));
        }
    }
    Ok(sites)
}

async fn carry_out(mut rollout: Rollout, sites: &[NamedSite], change: &ChangeFlags) -> Exit {
    let (jobs, tally) = rollout.take_jobs();
    let Rollout { id, subject, mut results, .. } = rollout;
    let progress = Progress::new(sites);
    subject.iter().for_each(|subject| progress.say(subject));
    results
        .iter()
        .filter(|result| result.outcome != SiteOutcome::Skipped)
        .for_each(|result| progress.ended(result));

    // A dry run goes on past a failure, so that it shows them all.
    let policy = BatchPolicy {
        sizes: change.batch.iter().map(|share| share.of(sites.len())).collect(),
        max_failures: if change.dry_run { usize::MAX } else { change.max_failures.of(sites.len()) },
        sites_at_once: if change.dry_run { PREVIEWS_AT_ONCE } else { sites_at_once() },
    };
    let groups = RefCell::new(ChangeGroups::default());
    let take_turn = async |job: Job, batch| {
        progress.began(&job.site, batch);
        if !change.dry_run {
            return job.run(&id, change.timeout, |cause| progress.waits(&job.site, cause)).await;
        }
        let (result, preview) = job.preview().await;
        preview.inspect(|preview| groups.borrow_mut().add(job.position, preview));
        result
    };
    let note_result = |result: SiteResult| {
        progress.ended(&result);
        results.push(result);
    };
    let left = rollout::run_batches(jobs, &policy, tally, take_turn, note_result).await;
    rollout::fail_replaced(sites, &mut results).await;
    progress.finish();

    let stop = format!("more sites have failed than --max-failures {} allows", change.max_failures);
    let skip =
        |job: &Job| SiteResult::new(job.position, SiteOutcome::Skipped).because("stopped", stop.clone());
    results.extend(left.iter().map(skip));
    results.sort_by_key(|result| result.position);
    let groups = change.dry_run.then(|| groups.into_inner().into_groups(sites));
    Recap { sites, results: &results, groups }.print(change.json)
}
