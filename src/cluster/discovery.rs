//! From the name of a type to where the server serves it. Groups are asked one by one, so that a
//! broken one affects only its own types.

use serde::Deserialize;

use super::Error;
use super::client::{Client, Request};
use super::error::found;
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
}

#[derive(Deserialize)]
struct Groups {
    groups: Vec<Group>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Group {
    preferred_version: Version,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    group_version: String,
}

/// The types of one group version, with their short names. Empty if it is not served.
pub async fn served(client: &Client, api_version: &str) -> Result<Vec<(Resource, Vec<String>)>, Error> {
    let request = Request::get(format!("discover {api_version}"), Resource::root(api_version));
    let listed =
        found(client.json::<Resources>(&request).await)?.map(|list| list.resources).unwrap_or_default();
    let describe = |Listed { name, kind, namespaced, short_names }| {
        (Resource { api_version: api_version.into(), kind, plural: name, namespaced }, short_names)
    };
    Ok(listed.into_iter().filter(|listed| !listed.name.contains('/')).map(describe).collect())
}

/// The preferred version of each group, the core group first.
pub async fn versions(client: &Client) -> Result<Vec<String>, Error> {
    let Groups { groups } =
        client.json(&Request::get("discover the API groups".into(), "/apis".into())).await?;
    Ok(["v1".into()]
        .into_iter()
        .chain(groups.into_iter().map(|group| group.preferred_version.group_version))
        .collect())
}

/// Resolves `TYPE[.VERSION][.GROUP]`, where the type is a kind, plural or short name in lower case.
pub async fn resolve(client: &Client, typed: &str) -> Result<Resource, Error> {
    let (name, qualifier) = typed.split_once('.').unwrap_or((typed, ""));
    let mut failure = None;
    for preferred in versions(client).await? {
        let group = preferred.split_once('/').map_or("", |(group, _)| group);
        let version = match qualifier.split_once('.') {
            _ if qualifier.is_empty() || qualifier == group => preferred.clone(),
            Some((version, rest)) if rest == group => format!("{group}/{version}"),
            _ => continue,
        };
        let is_named = |(resource, short): &(Resource, Vec<String>)| {
            resource.plural == name
                || resource.kind.eq_ignore_ascii_case(name)
                || short.iter().any(|short| short == name)
        };
        match served(client, &version).await.map(|types| types.into_iter().find(is_named)) {
            Ok(Some((resource, _))) => return Ok(resource),
            Ok(None) => {}
            Err(error) => failure = Some(error),
        }
    }
    let failure = failure.map(|error| format!(" ({error})")).unwrap_or_default();
    Err(Error::Missing(format!("the server has no resource type {typed:?} yet{failure}")))
}
