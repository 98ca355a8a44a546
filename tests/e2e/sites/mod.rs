//! One image at many sites: `when`, Jinja in the configuration, site folders, images and vaults.

mod ansible;
mod conditions;
mod example;
mod folders;
mod images;
mod values;
mod vaults;

use serde_json::Value;

use crate::lab::*;

const CHART: &str = "apiVersion: v2\nname: chart\nversion: 1.0.0\n";
const FACTS: &str = "kind: ClusterConfiguration\nkubernetesVersion: v1.34.3\n";

/// A ConfigMap whose key `a` is this YAML.
fn map(name: &str, value: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  a: {value}\n")
}

fn with_files(host: Host, files: &[(&str, &str)]) -> Host {
    files.iter().for_each(|(name, content)| drop(host.files.write(name, content)));
    host.with_env("PATH", &format!("{}:{}", HELM_4.folder(), V1_34.program("").display()))
}

fn offline(config: &str, files: &[(&str, &str)]) -> Host {
    with_files(Host::new(config), files)
}

fn cluster() -> Loan {
    let lab = Lab::borrow().without_health();
    lab.add_nodes(&["cp-1 marked", "cp-2 marked"]);
    lab
}

fn value(lab: &Lab, name: &str) -> Value {
    lab.get(&format!("{CONFIGMAPS}/{name}"))["data"]["a"].take()
}
