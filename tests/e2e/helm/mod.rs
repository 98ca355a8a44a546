//! `[helm.NAME]`, with the real `helm`.

mod agents;
mod conflicts;
mod definitions;
mod failures;
mod installing;
mod kills;
mod parity;
mod patches;
mod people;
mod refusals;
mod rendering;
mod repairs;
mod sparing;

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::lab::*;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/shop");

const MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: map}, data: {key: one}}";
const CLAIM: &str = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: claim}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi} } } }";
const GENERATED: &str =
    "apiVersion: v1\nkind: Secret\nmetadata: {name: generated}\nstringData:\n  password: {{ randAlpha 20 }}";
const AGENT: &str = "apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector: {matchLabels: {app: agent} }
  template:
    metadata: {labels: {app: agent} }
    spec: {containers: [{name: agent, image: 'agent:1'}]}";
const APP: &str = "apiVersion: apps/v1
kind: Deployment
metadata: {name: app}
spec:
  replicas: 1
  selector: {matchLabels: {app: app} }
  template:
    metadata: {labels: {app: app} }
    spec: {containers: [{name: app, image: 'app:1'}]}";
/// The file that [`set_objects`] writes.
const OBJECTS: &str = "shop/templates/objects.yaml";

fn set_objects(host: &Host, objects: &[&str]) {
    host.files.write(OBJECTS, objects.join("\n---\n") + "\n");
}

fn image(workload: &Value) -> &str {
    workload["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap()
}

/// Runs the test with each Helm, on a control plane of its own that runs no pods.
fn with_each_helm(test: impl Fn(&Site)) {
    for helm in [&HELM_3, &HELM_4] {
        println!("With Helm {}:", helm.version);
        test(&Site::on(Lab::borrow().without_health(), helm));
    }
}

/// The release `shop`, in a namespace that does not exist yet.
struct Site {
    lab: Loan,
    helm: &'static Helm,
    name: String,
    step: String,
}

impl Site {
    fn new(helm: &'static Helm) -> Self {
        let lab = Lab::borrow();
        lab.kubectl(&["apply", "--server-side", "--field-manager=helm", "-f", &format!("{CHART}/crds")]);
        until("the definition", || lab.exists("/apis/shop.test/v1/tills"));
        Self::on(lab, helm)
    }

    fn on(lab: Loan, helm: &'static Helm) -> Self {
        let name = format!("s{}", fastrand::u32(..));
        Self { lab, helm, step: format!("helm.{name}"), name }
    }

    fn without_health(self) -> Self {
        Self { lab: self.lab.without_health(), ..self }
    }

    fn node(&self, number: usize) -> String {
        format!("{}-{number}", self.name)
    }

    /// A machine with its own copy of the chart.
    fn machine(&self, number: usize, values: &str) -> Host {
        self.lab.add_node(&format!("{} marked", self.node(number)));
        let host = self.lab.host(&self.node(number), "").with_env("PATH", self.helm.folder());
        assert!(Command::new("cp").args(["-r", CHART]).arg(host.files.path("")).status().unwrap().success());
        self.configure(&host, "");
        host.files.write("values.yaml", format!("{values}\n"));
        host
    }

    /// A machine whose chart has only these objects.
    fn machine_with(&self, objects: &[&str]) -> Host {
        let host = self.machine(1, "");
        for folder in ["templates", "crds", "charts"] {
            fs::remove_dir_all(host.files.path(&format!("shop/{folder}"))).unwrap();
        }
        host.files.write("shop/Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0");
        set_objects(&host, objects);
        host
    }

    fn create_namespace(&self) {
        self.lab.create("/api/v1/namespaces", json!({ "metadata": { "name": self.name } }));
    }

    fn get(&self, object: &str) -> Value {
        self.lab.get(&self.path(object))
    }

    fn has(&self, object: &str) -> bool {
        self.lab.exists(&self.path(object))
    }

    fn uid(&self, object: &str) -> Value {
        self.get(object)["metadata"]["uid"].take()
    }

    fn kubectl(&self, words: &str) -> String {
        self.lab.kubectl(&Vec::from_iter(words.split(' ').chain(["--namespace", &self.name])))
    }

    /// `keys` take the place of the usual ones, and may go on with other tables. `NAMESPACE` in them is the release's.
    fn configure(&self, host: &Host, keys: &str) {
        let Self { step, name, .. } = self;
        let table =
            format!("chart = 'shop'\nrelease = 'shop'\nnamespace = '{name}'\nvalues = ['values.yaml']");
        host.configure(format!("untaint.settle = '0s'\ninfra.enabled = false\n[{step}]\n{table}"));
        host.files.write("conf.d/more.toml", format!("[{step}]\n{}", keys.replace("NAMESPACE", name)));
    }

    fn command(&self, words: &str) -> Command {
        let mut command = self.lab.as_admin(self.helm.program());
        command.args(words.replace("CHART", CHART).split(' ')).args(["--namespace", &self.name]);
        command
    }

    /// What a person does.
    #[track_caller]
    fn by_hand(&self, words: &str) -> String {
        let output = self.command(words).output().unwrap();
        assert!(output.status.success(), "helm {words}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// `kind` is a plural, and may go on with a name.
    fn path(&self, kind: &str) -> String {
        let root = match kind.split('/').next().unwrap() {
            "deployments" | "daemonsets" => "apis/apps/v1",
            "jobs" => "apis/batch/v1",
            "tills" => "apis/shop.test/v1",
            _ => "api/v1",
        };
        format!("/{root}/namespaces/{}/{kind}", self.name)
    }

    fn lease(&self) -> String {
        format!(
            "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/nodestrap.helm.{}.shop",
            self.name
        )
    }

    /// Such as `1:superseded 2:deployed`.
    fn history(&self) -> String {
        let mut secrets = self.lab.list(&format!("{}?labelSelector=owner=helm", self.path("secrets")));
        let label =
            |secret: &Value, key: &str| secret["metadata"]["labels"][key].as_str().unwrap().to_owned();
        secrets.sort_by_key(|secret| label(secret, "version").parse::<u64>().unwrap());
        let show = |secret: &Value| format!("{}:{}", label(secret, "version"), label(secret, "status"));
        Vec::from_iter(secrets.iter().map(show)).join(" ")
    }

    #[track_caller]
    fn await_history(&self, history: &str) {
        until(history, || self.history() == history);
    }

    fn greeting(&self) -> Value {
        self.lab.get(&self.path("tills/shop"))["greeting"].take()
    }

    #[track_caller]
    fn await_reason(&self, host: &Host, part: &str) -> String {
        wait_for(&format!("the reason {part:?}"), || {
            let reason = host.step(&self.step)["reason"].as_str()?.to_owned();
            reason.contains(part).then_some(reason)
        })
    }

    /// Waits until Helm waits for its hook, and returns the Job's uid.
    fn await_job(&self, other_than: &Value) -> Value {
        wait_for("the hook's Job", || {
            let (status, job) = self.lab.call("GET", &self.path("jobs/migrate"), &Value::Null);
            Some(job["metadata"]["uid"].clone()).filter(|uid| status == 200 && uid != other_than)
        })
    }

    /// As the Job controller would. `end` is `Complete` or `Failed`.
    fn end_job(&self, end: &str) {
        let (at, is_good) = ("2026-01-01T00:00:00Z", end == "Complete");
        let (first, count) =
            if is_good { ("SuccessCriteriaMet", "succeeded") } else { ("FailureTarget", "failed") };
        let reason = if is_good { "CompletionsReached" } else { "BackoffLimitExceeded" };
        let conditions = [first, end].map(|kind| json!({ "type": kind, "status": "True", "reason": reason }));
        let status = json!({ "startTime": at, "completionTime": is_good.then_some(at), count: 1, "conditions": conditions });
        self.lab.patch(&self.path("jobs/migrate/status"), json!({ "status": status }));
    }
}

/// The same machine, with a `helm` that must not be run.
fn without_helm(host: &Host) -> Host {
    host.running(Host::binary()).with_script("helm", "echo 'Error: helm was run' >&2; exit 1")
}

/// A script that stands in for Helm 4. It runs `commands` before an install or upgrade, but not before a dry run.
fn before_each_write(commands: &str) -> String {
    format!("case \"$*\" in *--labels=*) {commands} ;; esac; exec {} \"$@\"", HELM_4.program().display())
}

fn edit(host: &Host, file: &str, from: &str, to: &str) {
    let text = fs::read_to_string(host.files.path(file)).unwrap();
    assert!(text.contains(from));
    host.files.write(file, text.replace(from, to));
}
