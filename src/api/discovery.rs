//! From the name of a type to where the server serves it. Groups are asked one by one, so that a
//! broken one affects only its own types.

use serde::Deserialize;

use super::Error;
use super::client::Client;
use super::error::found;
use super::request::Request;
use super::resource::{ApiResource, group_of};
use super::schema;

/// Kubernetes has removed these from groups that it still serves. Each is the start of the singular and the plural.
const REMOVED_TYPES: [&str; 4] = ["podsecuritypolic", "podschedulingcontext", "resourceclass", "clustercidr"];

#[derive(Deserialize)]
struct Resources {
    resources: Vec<Listed>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    name: String,
    kind: String,
    namespaced: bool,
    #[serde(default)]
    short_names: Vec<String>,
    #[serde(default)]
    singular_name: String,
}

#[derive(Deserialize)]
struct Groups {
    groups: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    versions: Vec<Version>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    group_version: String,
}

/// The types of one group version, with their short and singular names. Empty if it is not served.
pub async fn served(client: &Client, api_version: &str) -> Result<Vec<(ApiResource, Vec<String>)>, Error> {
    let request = Request::get(format!("discover {api_version}"), ApiResource::root(api_version));
    let listed =
        found(client.json::<Resources>(&request).await)?.map(|list| list.resources).unwrap_or_default();
    let describe = |Listed { name, kind, namespaced, mut short_names, singular_name }| {
        short_names.push(singular_name);
        (ApiResource { api_version: api_version.into(), kind, plural: name, namespaced }, short_names)
    };
    Ok(listed.into_iter().filter(|listed| !listed.name.contains('/')).map(describe).collect())
}

/// Every group version, the core group first and a group's preferred version before its others.
async fn versions(client: &Client) -> Result<Vec<String>, Error> {
    let Groups { groups } =
        client.json(&Request::get("discover the API groups".into(), "/apis".into())).await?;
    let versions = groups.into_iter().flat_map(|group| group.versions).map(|version| version.group_version);
    Ok(["v1".into()].into_iter().chain(versions).collect())
}

/// The kind in the version of its group that the server prefers.
pub async fn in_any_version(client: &Client, group: &str, kind: &str) -> Result<Option<ApiResource>, Error> {
    for api_version in versions(client).await? {
        if group_of(&api_version) == group {
            let mut types = served(client, &api_version).await?.into_iter();
            if let Some((resource, _)) = types.find(|(resource, _)| resource.kind == kind) {
                return Ok(Some(resource));
            }
        }
    }
    Ok(None)
}

/// Looks up `TYPE[.VERSION][.GROUP]`, where the type is a kind, or a plural, singular or short name, in lower case.
/// As for kubectl, the start of a group will do if no group has just that name.
/// A group's preferred version need not have all of its types: OpenShift's lacks MachineSets.
pub async fn find(client: &Client, typed: &str) -> Result<Option<ApiResource>, Error> {
    let search = search(client, typed).await?;
    search.failure.map_or(Ok(search.found), |(_, error)| Err(error))
}

pub struct Search {
    pub found: Option<ApiResource>,
    /// If the type was not found: a group version that could not be asked, and why.
    pub failure: Option<(String, Error)>,
}

/// The same as [`find`], for a caller that can go on without a group.
pub async fn search(client: &Client, typed: &str) -> Result<Search, Error> {
    let (name, qualifier) = typed.split_once('.').unwrap_or((typed, ""));
    let versions = versions(client).await?;
    let is_exact = |api_version: &&String| {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        ["", group, &format!("{version}.{group}")].contains(&qualifier)
    };
    let mut candidates = Vec::from_iter(versions.iter().filter(is_exact).cloned());
    if candidates.is_empty() {
        candidates = versions_of_new_group(client, qualifier).await?;
    }
    if candidates.is_empty() {
        candidates
            .extend(versions.into_iter().filter(|api_version| group_of(api_version).starts_with(qualifier)));
    }
    let mut failure = None;
    for api_version in candidates {
        let is_named = |found: &(ApiResource, Vec<String>)| names(found).any(|known| known == name);
        match served(client, &api_version).await.map(|types| types.into_iter().find(is_named)) {
            Ok(Some((resource, _))) => return Ok(Search { found: Some(resource), failure: None }),
            Ok(None) => {}
            // An aggregated API that is down answers 503. Any other failure says more.
            Err(error) if error.code() == Some(503) && failure.is_some() => {}
            Err(error) => failure = Some((api_version, error)),
        }
    }
    Ok(Search { found: None, failure })
}

/// A new definition's group is served a moment before the list of all groups has it.
async fn versions_of_new_group(client: &Client, group: &str) -> Result<Vec<String>, Error> {
    let request = Request::get(format!("discover {group}"), format!("/apis/{group}"));
    let versions = found(client.json::<Group>(&request).await)?.into_iter().flat_map(|group| group.versions);
    Ok(versions.map(|version| version.group_version).collect())
}

fn names((resource, short): &(ApiResource, Vec<String>)) -> impl Iterator<Item = String> {
    [resource.plural.clone(), resource.kind.to_lowercase()].into_iter().chain(short.iter().cloned())
}

/// For a type that [`find`] has not found: whether its name, version or group may be a slip for a served one.
/// Otherwise the cluster does not have that type, and so none of its objects.
pub async fn may_be_misspelt(client: &Client, typed: &str) -> Result<bool, Error> {
    let Some((name, qualifier)) = typed.split_once('.') else { return Ok(true) };
    let is_version =
        |word: &str| word.strip_prefix('v').is_some_and(|rest| rest.starts_with(char::is_numeric));
    let (first, rest) = qualifier.split_once('.').unwrap_or((qualifier, ""));
    let group = if is_version(first) { rest } else { qualifier };
    let is_close = |one: &str, other: &str| strsim::osa_distance(one, other) <= (one.len() / 3).min(2);
    for api_version in versions(client).await? {
        let served_group = group_of(&api_version);
        let start = served_group.get(..group.len()).unwrap_or(served_group);
        // The types of `extensions` moved to other groups, and `core` is no name of the core group.
        let is_alias = (group == "extensions" && ["apps", "networking.k8s.io"].contains(&served_group))
            || (group == "core" && served_group.is_empty());
        if !is_alias && !is_close(group, start) && !is_close(group, served_group) {
            continue;
        }
        let types = served(client, &api_version).await?;
        // A custom group may well lack one of its definitions. Kubernetes' own have only lost those below.
        let is_built_in = start == group && !group.is_empty() && schema::has_group(served_group);
        let is_removed = REMOVED_TYPES.iter().any(|removed| name == "psp" || name.starts_with(removed));
        if (is_built_in && !is_removed) || types.iter().flat_map(names).any(|known| is_close(name, &known)) {
            return Ok(true);
        }
    }
    Ok(false)
}
