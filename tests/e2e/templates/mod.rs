//! Variables, templates, the cluster's facts and `nodestrap render`.

mod differential;
mod facts;
mod faults;
mod rendering;
mod secrecy;

use crate::lab::*;

const CONFIG: &str = "vars_files = ['vars.yaml']\nuntaint.settle = '0s'\napply.all = { path = 'manifests', template = true, prune = true }\n";

/// A ConfigMap whose key `a` is this text, on its sixth line.
fn map(name: &str, text: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  a: {text}\n")
}

fn with_files(host: Host, variables: &str, template: &str) -> Host {
    host.files.write("vars.yaml", if variables.is_empty() { "\n" } else { variables });
    host.files.write("manifests/it.yaml.j2", if template.is_empty() { "\n" } else { template });
    host
}

fn offline(variables: &str, template: &str) -> Host {
    with_files(Host::new(CONFIG), variables, template)
}

fn online(lab: &Lab, node: &str, variables: &str, template: &str) -> Host {
    with_files(lab.host(node, CONFIG), variables, template)
}

fn site() -> Loan {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "cp-2 marked"]);
    lab
}

fn value(lab: &Lab, name: &str) -> String {
    lab.get(&format!("{CONFIGMAPS}/{name}"))["data"]["a"].as_str().unwrap().into()
}
