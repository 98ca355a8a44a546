//! A type and perhaps a name, as a user writes them.

use std::str::FromStr;

use crate::scheduling::deserialize_from_str;
use crate::scheduling::label::is_dns_subdomain;

/// `TYPE[.GROUP][/NAME]`, as kubectl takes it.
#[derive(Debug, Clone)]
pub struct ResourceName {
    /// In lower case: a kind, a plural or a short name.
    pub kind: String,
    pub name: Option<String>,
}

impl FromStr for ResourceName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once('/').map_or((text, None), |(kind, name)| (kind, Some(name)));
        let kind = kind.to_lowercase();
        if !is_dns_subdomain(&kind)
            || name.is_some_and(|name| name.is_empty() || name.contains(['/', '%', ' ']))
        {
            return Err(format!(
                "bad resource {text:?}: write TYPE/NAME, such as deployment/coredns, or TYPE with a selector"
            ));
        }
        Ok(Self { kind, name: name.map(str::to_owned) })
    }
}
deserialize_from_str!(ResourceName, "a resource, such as \"deployment/coredns\"");

impl ResourceName {
    /// The kind, if it is one of the three that have a rollout.
    pub fn workload(&self) -> Option<&'static str> {
        let kind =
            self.kind.strip_suffix(".apps").map_or(self.kind.as_str(), |kind| kind.trim_end_matches(".v1"));
        match kind {
            "deploy" | "deployment" | "deployments" => Some("Deployment"),
            "ds" | "daemonset" | "daemonsets" => Some("DaemonSet"),
            "sts" | "statefulset" | "statefulsets" => Some("StatefulSet"),
            _ => None,
        }
    }
}
