//! Published charts, beside plain `helm`. They are no part of the project, so `CHARTS` names their folder.

use std::path::{Path, PathBuf};
use std::time::Instant;

use serde_json::json;

use crate::builds::this_build;
use crate::cluster::{NODE_ONLY, await_rest, fresh_cluster};
use crate::lab::*;
use crate::stopwatch::{measure, since};

/// Its folder has two versions, `old` and `new`, and a `values.yaml`. The folder's name is the release's and its namespace's.
struct Chart {
    name: String,
    folder: PathBuf,
}

impl Chart {
    fn table(&self, version: &str) -> String {
        let (name, folder) = (&self.name, &self.folder);
        let (chart, values) = (json!(folder.join(version)), json!(folder.join("values.yaml")));
        format!("helm.{name} = {{ chart = {chart}, namespace = '{name}', values = [{values}] }}\n")
    }
}

fn charts_in(folder: &Path) -> Vec<Chart> {
    let mut charts = Vec::from_iter(std::fs::read_dir(folder).unwrap().map(|entry| {
        let folder = entry.unwrap().path().canonicalize().unwrap();
        Chart { name: folder.file_name().unwrap().to_str().unwrap().into(), folder }
    }));
    charts.sort_by(|one, other| one.name.cmp(&other.name));
    charts
}

fn machine(lab: &Lab, tables: &str) -> Host {
    let host = lab.host("cp-1", &format!("{NODE_ONLY}{tables}"));
    this_build(&host.without_health().with_env("PATH", HELM_4.folder()))
}

/// The install and the upgrade, in milliseconds.
fn with_plain_helm(chart: &Chart) -> [f64; 2] {
    let lab = fresh_cluster();
    [("install", "old"), ("upgrade", "new")].map(|(verb, version)| {
        let mut helm = lab.as_admin(HELM_4.program());
        helm.current_dir(&chart.folder).args([verb, &chart.name, version, "--values=values.yaml"]);
        helm.args(["--namespace", &chart.name, "--create-namespace"]);
        await_rest(&lab);
        measure(&helm, 0).ms
    })
}

/// The install, the upgrade, a new patch, its rollback, an unchanged run and a repair, in milliseconds.
fn with_nodestrap(chart: &Chart) -> [f64; 6] {
    let (lab, namespace) = (fresh_cluster(), &chart.name);
    let host = machine(&lab, "");
    let time = |command: &str| {
        await_rest(&lab);
        measure(&host.command(command), 0).ms
    };
    let [install, upgrade] = ["old", "new"].map(|version| {
        host.configure(format!("{NODE_ONLY}{}", chart.table(version)));
        time("run --once")
    });

    let deployments = format!("/apis/apps/v1/namespaces/{namespace}/deployments");
    let name = lab.list(&deployments)[0]["metadata"]["name"].as_str().unwrap().to_owned();
    let path = format!("{deployments}/{name}");
    let is_patched = || lab.get(&path)["spec"]["minReadySeconds"] == 7;
    let table = format!(
        "[patch.it]\nresource = 'deployment/{name}'\nnamespace = '{namespace}'\npatch.spec.minReadySeconds = 7"
    );
    host.files.write("conf.d/patch.toml", table);
    let patch = time("run --once");
    assert!(is_patched());
    let unchanged = time("run --once");

    let _agent = host.serve();
    let rollback = time("rollback");
    assert!(!is_patched());
    await_rest(&lab);
    let start = Instant::now();
    lab.delete(&path);
    until("the Deployment to be back", || lab.exists(&path));
    let repair = since(start);

    let revisions = lab.list(&format!("/api/v1/namespaces/{namespace}/secrets?labelSelector=owner=helm"));
    assert_eq!(revisions.len(), 4, "an unchanged run and a repair make no revision");
    [install, upgrade, patch, rollback, unchanged, repair]
}

pub fn run() {
    let Some(folder) = std::env::var_os("CHARTS").filter(|folder| !folder.is_empty()) else {
        return println!("Not measured, as CHARTS names no folder.");
    };
    let charts = charts_in(folder.as_ref());
    println!(
        "| chart | install | plain helm | upgrade | plain helm | a new patch | rollback | unchanged | a deleted workload |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|");
    for chart in &charts {
        let [plain_install, plain_upgrade] = with_plain_helm(chart);
        let [install, upgrade, patch, rollback, unchanged, repair] = with_nodestrap(chart);
        let times = [install, plain_install, upgrade, plain_upgrade, patch, rollback, unchanged, repair];
        println!("| {} | {} |", chart.name, times.map(|ms| format!("{:.2}", ms / 1000.)).join(" | "));
    }
    let lab = fresh_cluster();
    let host = machine(&lab, &String::from_iter(charts.iter().map(|chart| chart.table("new"))));
    for moment in ["its install", "a restart"] {
        let mib = host.serve().memory("VmRSS") as f64 / 1024.;
        println!("\nThe service guards them all in {mib:.1} MiB after {moment}.");
    }
}
