//! What `check`, `render` and `images` share: the sites of the command line, their facts, and their rendered files.

use std::path::PathBuf;
use std::sync::Arc;

use futures::{Stream, StreamExt, stream};

use crate::config::Flags;
use crate::input::InputError;
use crate::loader::{self, Sources};
use crate::manifests::Content;

/// Runs `work` for each site, several at once, and gives the results in the sites' order. With no site, it runs once.
pub fn for_each_site<T>(
    flags: &Flags,
    sites: &[PathBuf],
    work: impl AsyncFn(&Flags) -> T + Copy,
) -> impl Stream<Item = (Option<PathBuf>, T)> {
    let sites = if sites.is_empty() { vec![None] } else { sites.iter().cloned().map(Some).collect() };
    let run = move |site: Option<PathBuf>| async move {
        (site.clone(), work(&Flags { site, ..flags.clone() }).await)
    };
    stream::iter(sites).map(run).buffered(loader::renderings_at_once())
}

/// Renders the files with the facts of `--facts`. Without that flag it asks the cluster, if a step that `is_wanted` uses a
/// fact. The inner error says why that has failed.
pub async fn load_with_facts(
    flags: &Flags,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Result<(Arc<Sources>, Content), String>, InputError> {
    let (sources, content) = Sources::load(flags.clone()).await?;
    if content.facts.is_some()
        || !content.recipes().any(|(step, recipe)| is_wanted(&step) && !recipe.facts.is_empty())
    {
        return Ok(Ok((sources, content)));
    }
    let content =
        loader::with_cluster_facts(&sources, content, &sources.access().cluster_of_reader()).await?;
    let advise = |cause| format!("{cause}; with no cluster, give kubeadm's configuration with --facts");
    Ok(content.map(|content| (sources, content)).map_err(advise))
}
