//! `nodestrap push` and `nodestrap rollback` with no SITE, on the kubeconfig's cluster.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::json;

use super::args::ChangeFlags;
use super::output::{self, Exit, tell};
use super::plan::Options;
use crate::cache::Cluster;
use crate::config::{Config, Draft, Flags, Span, Texts};
use crate::graph::State;
use crate::graph::plan::PlannedStep;
use crate::input::{InputError, Place, text};
use crate::loader::{self, Access, Sources};
use crate::push::{self, Activated, ClusterSite, Intent, Preview, PushError, await_agents};
use crate::{clock, random, steps};

/// The cluster of the flags and the configuration, for a command that reads no manifest.
pub fn cluster_of(flags: &Flags) -> Result<Rc<Cluster>, InputError> {
    let draft = Draft::load(&Texts::read(flags), flags)?;
    Ok(Access::of(&draft.settings, draft.origins()).cluster_of_reader())
}

struct LoadedPush {
    sources: Arc<Sources>,
    intent: Intent,
    cluster: Rc<Cluster>,
}

/// Reads and checks all the files, before anything is written. The inner error says why the facts cannot be read.
async fn load(flags: &Flags, allow_downgrade: bool) -> Result<Result<LoadedPush, String>, InputError> {
    let (sources, content) = Sources::load(flags.clone()).await?;
    let cluster = sources.access().cluster_of_reader();
    let content = match loader::with_cluster_facts(&sources, content, &cluster).await? {
        Ok(content) => content,
        Err(cause) => return Ok(Err(cause)),
    };
    let facts = content.facts.clone();
    let files = push::checked_files(&sources, content)?;
    push::check_charts(&sources, &files, facts.as_ref()).await?;
    Ok(Ok(LoadedPush { sources, intent: Intent::Push { files: files.into(), allow_downgrade }, cluster }))
}

pub async fn push(flags: &Flags, allow_downgrade: bool, change: &ChangeFlags) -> Result<Exit, InputError> {
    if change.dry_run {
        return plan_push(flags, allow_downgrade, Options { json: change.json, ..Options::default() }).await;
    }
    Ok(match load(flags, allow_downgrade).await? {
        Ok(LoadedPush { intent, cluster, .. }) => {
            activate(&cluster, &intent, change.timeout, change.json).await
        }
        Err(cause) => report(None, Err(("api-error", cause)), change.json),
    })
}

pub async fn plan_push(flags: &Flags, allow_downgrade: bool, options: Options) -> Result<Exit, InputError> {
    Ok(match load(flags, allow_downgrade).await? {
        Ok(LoadedPush { sources, intent, cluster }) => {
            dry_run(&cluster, &intent, &sources.config, options).await
        }
        Err(cause) => report(None, Err(("api-error", cause)), options.json),
    })
}

pub async fn rollback(flags: &Flags, to: Option<u64>, change: &ChangeFlags) -> Result<Exit, InputError> {
    let cluster = cluster_of(flags)?;
    let intent = Intent::Rollback { to };
    if !change.dry_run {
        return Ok(activate(&cluster, &intent, change.timeout, change.json).await);
    }
    let config = Config::without_tables(Texts::read(flags).early_kubeconfig(flags));
    Ok(dry_run(&cluster, &intent, &config, Options { json: change.json, ..Options::default() }).await)
}

async fn activate(cluster: &Rc<Cluster>, intent: &Intent, timeout: Span, json: bool) -> Exit {
    let mut activated = None;
    let last_cause = RefCell::new("the cluster has not answered".to_owned());
    let on_wait = |cause: String| {
        if last_cause.replace(cause.clone()) != cause {
            tell(&format!("waiting: {cause}"));
        }
    };
    let work = async {
        let site = ClusterSite::read(cluster).await?;
        let Activated { generation, is_new } =
            &*activated.insert(site.activate(intent, &random::token()).await?);
        tell(&format!("{} is {}active", generation.title(), if *is_new { "now " } else { "already " }));
        await_agents(cluster, generation, on_wait).await
    };
    let result = tokio::time::timeout_at(clock::now() + timeout.0, work).await;
    let result = result.unwrap_or_else(|_| Err(PushError::timed_out(timeout, &last_cause.borrow())));
    report(activated.as_ref(), result.map_err(|error| (error.code(), error.to_string())), json)
}

/// `result` has the nodes that are ready, or else a code and the cause.
fn report(activated: Option<&Activated>, result: Result<Vec<String>, (&str, String)>, json: bool) -> Exit {
    let generation = activated.map(|activated| &activated.generation);
    if json {
        let fields = json!({
            "ready": result.is_ok(),
            "changed": activated.is_some_and(|activated| activated.is_new),
            "generation": generation.map(|generation| generation.number),
            "version": generation.map(|generation| &generation.version),
            "nodes": result.as_deref().unwrap_or_default(),
            "code": result.as_ref().err().map(|(code, _)| code),
            "cause": result.as_ref().err().map(|(_, cause)| cause),
        });
        return output::print_json(&fields, Exit::done_if(result.is_ok()));
    }
    let title = generation.map(|generation| generation.title()).unwrap_or_default();
    match result {
        Ok(nodes) => {
            output::print([format!("Ready on {title}: {}.", text::some_of(nodes, ", "))], Exit::Done)
        }
        Err((_, cause)) => output::fail(&cause),
    }
}

/// Whether `plan` has a site's folder, and no node to plan for. It is then the dry run of a push.
pub fn is_from_afar(flags: &Flags) -> Result<bool, InputError> {
    if flags.site.is_none() {
        return Ok(false);
    }
    if let Some(missing) = flags.kubeconfig().filter(|path| !path.exists()) {
        return Err(Place::file(&missing)
            .error("it does not exist; put the site's kubeconfig there, or give --kubeconfig"));
    }
    Ok(Draft::load(&Texts::read(flags), flags)?.settings.node_name.is_none())
}

async fn dry_run(cluster: &Rc<Cluster>, intent: &Intent, config: &Config, options: Options) -> Exit {
    let Options { json, exit_code, show_secrets } = options;
    let preview =
        async { Preview::of(&ClusterSite::read(cluster).await?, intent, config, show_secrets).await };
    let Preview { generation, is_new, changed_steps, steps } = match preview.await {
        Ok(preview) => preview,
        Err(error) => return report(None, Err((error.code(), error.to_string())), json),
    };
    let verb = if is_new { "would become active" } else { "is already active" };
    let parts = [format!("{} {verb}", generation.title())]
        .into_iter()
        .chain(text::non_empty(changed_steps.join(", ")));
    let state = if is_new { State::Changing } else { State::Satisfied };
    let site = PlannedStep {
        name: steps::SITE.into(),
        state,
        text: text::join(parts, ": "),
        ..PlannedStep::default()
    };
    let fields = json!({ "changed": is_new, "generation": generation.number, "version": generation.version });
    super::plan::print(&Vec::from_iter([site].into_iter().chain(steps)), json.then_some(fields), exit_code)
}
