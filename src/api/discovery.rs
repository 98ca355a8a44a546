//! From the name of a type to where the server serves it. Groups are asked one by one, so that a
//! broken one affects only its own types.

use serde::Deserialize;

use super::Error;
use super::client::Client;
use super::error::found;
use super::request::Request;
use super::resource::Resource;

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
pub async fn served(client: &Client, api_version: &str) -> Result<Vec<(Resource, Vec<String>)>, Error> {
    let request = Request::get(format!("discover {api_version}"), Resource::root(api_version));
    let listed =
        found(client.json::<Resources>(&request).await)?.map(|list| list.resources).unwrap_or_default();
    let describe = |Listed { name, kind, namespaced, mut short_names, singular_name }| {
        short_names.push(singular_name);
        (Resource { api_version: api_version.into(), kind, plural: name, namespaced }, short_names)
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
pub async fn in_any_version(client: &Client, group: &str, kind: &str) -> Result<Option<Resource>, Error> {
    for api_version in versions(client).await? {
        if api_version.split_once('/').map_or("", |(group, _)| group) == group {
            let mut types = served(client, &api_version).await?.into_iter();
            if let Some((resource, _)) = types.find(|(resource, _)| resource.kind == kind) {
                return Ok(Some(resource));
            }
        }
    }
    Ok(None)
}

/// Looks up `TYPE[.VERSION][.GROUP]`, where the type is a kind, or a plural, singular or short name, in lower case.
/// A group's preferred version need not have all of its types: OpenShift's lacks MachineSets.
pub async fn find(client: &Client, typed: &str) -> Result<Option<Resource>, Error> {
    let (name, qualifier) = typed.split_once('.').unwrap_or((typed, ""));
    let is_named = |(resource, short): &(Resource, Vec<String>)| {
        resource.plural == name
            || resource.kind.eq_ignore_ascii_case(name)
            || short.iter().any(|short| short == name)
    };
    let mut failure = None;
    for api_version in versions(client).await? {
        let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
        if ["", group, &format!("{version}.{group}")].contains(&qualifier) {
            match served(client, &api_version).await.map(|types| types.into_iter().find(is_named)) {
                Ok(Some((resource, _))) => return Ok(Some(resource)),
                Ok(None) => {}
                Err(error) => failure = Some(error),
            }
        }
    }
    failure.map_or(Ok(None), Err)
}
