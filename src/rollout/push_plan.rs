//! The start of a push: every site is read and rendered, and nothing is written.

use std::path::Path;
use std::sync::Arc;

use futures::{StreamExt, stream};
use tokio::sync::Semaphore;

use super::job::{Goal, RenderedFiles};
use super::plan::Rollout;
use super::result::{SiteOutcome, SiteResult, UNREACHABLE};
use super::snapshot::{Need, Snapshot, check_distinct, cluster_of};
use crate::config::Flags;
use crate::fleet::{NamedSite, sites_at_once};
use crate::input::{InputError, Place, text};
use crate::loader::{self, Sources};
use crate::push::{self, PushError};
use crate::site::Files;
use crate::site::parts::SiteArchive;
use crate::template::facts::Facts;

pub struct PushOptions {
    pub allow_downgrade: bool,
    pub is_dry_run: bool,
}

struct Prepared {
    /// The site's share of the rollout's id.
    input_digest: String,
    state: PreparedState,
}

enum PreparedState {
    /// It could not be read, or may not be changed.
    Excluded(Box<SiteResult>),
    /// It has these files already.
    UpToDate(Snapshot),
    Pending(Snapshot, Need, Goal),
}

/// The error has each site whose input is bad, by its name. `on_site` is called when a site has been rendered.
pub async fn plan_push(
    flags: &Flags,
    sites: &[NamedSite],
    options: &PushOptions,
    on_site: impl Fn(),
) -> Result<Rollout, Vec<(String, InputError)>> {
    // Sites that hang only wait, so many more are asked at once than are rendered.
    let renderers = Semaphore::new(loader::renderings_at_once());
    let prepare_one = async |(position, site): (usize, &NamedSite)| {
        let prepared = prepare(flags, position, site, options, &renderers).await;
        on_site();
        (position, prepared.map_err(|error| (site.name.clone(), error)))
    };
    let mut all: Vec<_> = stream::iter(sites.iter().enumerate())
        .map(prepare_one)
        .buffer_unordered(sites_at_once())
        .collect()
        .await;
    all.sort_by_key(|(position, _)| *position);
    let mut prepared = Vec::new();
    let mut errors = Vec::new();
    for (_, result) in all {
        match result {
            Ok(one) => prepared.push(one),
            Err(error) => errors.push(error),
        }
    }
    if !errors.is_empty() {
        return Err(errors);
    }
    assemble(sites, prepared).map_err(|error| vec![error])
}

/// `prepared` has one entry for each site, in their order.
fn assemble(sites: &[NamedSite], prepared: Vec<Prepared>) -> Result<Rollout, (String, InputError)> {
    let snapshots = sites.iter().zip(&prepared).filter_map(|(site, prepared)| match &prepared.state {
        PreparedState::UpToDate(snapshot) | PreparedState::Pending(snapshot, ..) => Some((site, snapshot)),
        PreparedState::Excluded(_) => None,
    });
    check_distinct(snapshots)?;

    let mut digests = Vec::from_iter(prepared.iter().map(|prepared| prepared.input_digest.as_str()));
    digests.sort_unstable();
    let mut rollout = Rollout::new(text::fingerprint(&digests.concat()));
    for (position, (site, prepared)) in sites.iter().zip(prepared).enumerate() {
        match prepared.state {
            PreparedState::Excluded(result) => rollout.results.push(*result),
            PreparedState::UpToDate(snapshot) => rollout.add_up_to_date(position, snapshot),
            PreparedState::Pending(snapshot, need, goal) => rollout.add(position, site, snapshot, need, goal),
        }
    }
    Ok(rollout)
}

async fn prepare(
    flags: &Flags,
    position: usize,
    site: &NamedSite,
    options: &PushOptions,
    renderers: &Semaphore,
) -> Result<Prepared, InputError> {
    let (snapshot, facts) = read_site(site).await;
    let _turn = renderers.acquire().await;
    // A site that cannot be reached is still rendered, with samples of its facts, so that its bad input is found.
    let flags = Flags { site: Some(site.path.clone()), ..flags.clone() };
    let (sources, files, input_digest) = render(flags, facts.clone().ok(), &site.kubeconfig).await?;
    let prepared = |state| Ok(Prepared { input_digest: input_digest.clone(), state });
    let excluded = |result: SiteResult| prepared(PreparedState::Excluded(result.into()));
    let snapshot = match (snapshot, &facts) {
        (Err(error), _) => return excluded(SiteResult::passed_over(position, &error)),
        (Ok(_), Err(cause)) if !files.fact_names.is_empty() => {
            let cause = format!("a template needs the cluster's facts: {cause}");
            return excluded(SiteResult::new(position, SiteOutcome::PassedOver).because(UNREACHABLE, cause));
        }
        (Ok(snapshot), _) => snapshot,
    };
    let resets_version = options.allow_downgrade && snapshot.head.highest_version > files.offer.version;
    let need = match snapshot.need(&files.offer.digest) {
        Need::Nothing if resets_version => Need::Upkeep,
        Need::Nothing | Need::NothingButIsNotReady => return prepared(PreparedState::UpToDate(snapshot)),
        need => need,
    };
    if let Err(error) = push::check_version(&snapshot.head, &files.offer, options.allow_downgrade) {
        return excluded(SiteResult::failed(position, &error));
    }
    push::check_charts(&sources, &files, facts.as_ref().ok()).await?;
    prepared(PreparedState::Pending(snapshot, need, goal(sources, files, options).await?))
}

/// The connection is closed afterwards, as thousands could not all stay open.
async fn read_site(site: &NamedSite) -> (Result<Snapshot, PushError>, Result<Facts, String>) {
    let cluster = cluster_of(site);
    match cluster.connect().await {
        Ok(_) => tokio::join!(Snapshot::read(&cluster), loader::read_facts(&cluster)),
        Err(error) => (Err(error.clone().into()), Err(error.to_string())),
    }
}

async fn render(
    flags: Flags,
    facts: Option<Facts>,
    kubeconfig: &Path,
) -> Result<(Arc<Sources>, Files, String), InputError> {
    let kubeconfig = kubeconfig.to_owned();
    loader::in_background(move || {
        let sources = Sources::open(&flags)?;
        let files = push::checked_files(&sources, sources.content(facts.as_ref())?)?;
        // Every site stores the rollout's id. The kubeconfigs salt it, so it cannot be used to brute-force another site's secrets.
        let credentials =
            kubeconfig.is_file().then(|| std::fs::read(&kubeconfig).ok()).flatten().unwrap_or_default();
        let input_digest =
            text::fingerprint(&[files.digest_without_facts().into_bytes(), credentials].concat());
        Ok((sources, files, input_digest))
    })
    .await
}

async fn goal(sources: Arc<Sources>, files: Files, options: &PushOptions) -> Result<Goal, InputError> {
    let Files { site, offer, .. } = files;
    let pack =
        move || SiteArchive::of(&site).map_err(|error| Place::named("the rendered files").error(error));
    let archive = loader::in_background(pack).await?;
    let config = Arc::into_inner(sources).filter(|_| options.is_dry_run).map(|sources| sources.config);
    Ok(Goal::Push(RenderedFiles { archive, offer, allow_downgrade: options.allow_downgrade, config }.into()))
}
