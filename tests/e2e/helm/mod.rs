//! `[helm.NAME]`, with the real `helm`.

mod agents;
mod failures;
mod installing;
mod kills;
mod people;
mod refusals;

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::lab::*;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/shop");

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

    /// `keys` take the place of the usual ones.
    fn configure(&self, host: &Host, keys: &str) {
        let Self { step, name, .. } = self;
        let table =
            format!("chart = 'shop'\nrelease = 'shop'\nnamespace = '{name}'\nvalues = ['values.yaml']");
        host.configure(format!("untaint.settle = '0s'\ninfra.enabled = false\n[{step}]\n{table}"));
        host.files.write("conf.d/more.toml", format!("[{step}]\n{keys}"));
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
            "deployments" => "apis/apps/v1",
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

fn edit(host: &Host, file: &str, from: &str, to: &str) {
    let text = fs::read_to_string(host.files.path(file)).unwrap();
    assert!(text.contains(from));
    host.files.write(file, text.replace(from, to));
}
