//! No refusal shows a secret in any form, and each still names its object and its cause.

mod cases;
mod seeded;

use serde_json::{Value, json};

use crate::lab::*;

/// A control plane whose policy `echo` denies a ConfigMap with the key `deny`, and quotes it as it is and was.
fn site() -> Loan {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let rule = json!({ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["configmaps"] });
    let validation = json!({
        "expression": "!has(object.data) || !('deny' in object.data)",
        "messageExpression": "'no ' + object.data.deny + (oldObject == null ? '' : ' after ' + oldObject.data.a)",
    });
    lab.add_policy("echo", rule, validation);
    let probe = json!({ "metadata": { "name": "probe" }, "data": { "deny": "x" } });
    until("the policy", || lab.call("POST", &format!("{CONFIGMAPS}?dryRun=All"), &probe).0 == 422);
    lab
}

/// Everything that a service with blocked steps shows to anyone, once each of `steps` has a code.
fn shown_by_service(lab: &Lab, host: &Host, steps: &[String]) -> (Value, String) {
    let mut agent = host.start("run -vv");
    let status = wait_for("each step to fail", || {
        let status = host.run("status --json").json();
        let has_failed = |name: &String| {
            let step = row(&status, name);
            step["state"] == "blocked" || step["code"].as_str().is_some_and(|code| code.starts_with("api-"))
        };
        steps.iter().all(has_failed).then_some(status)
    });
    until("a verdict", || lab.verdict("cp-1")["reason"] == "Blocked");
    let file = std::fs::read_to_string(host.files.path("run/nodestrap/status.json")).unwrap();
    let shown = [file, host.run("status").stdout, agent.notifications().concat(), agent.stop().stderr];
    let events = lab.get("/api/v1/events");
    (status.clone(), format!("{status}{}{events}{}", shown.concat(), lab.node("cp-1")))
}

fn row(status: &Value, step: &str) -> Value {
    status["steps"].as_array().unwrap().iter().find(|row| row["name"] == step).cloned().unwrap_or_default()
}

/// A chart named `c` with this one template.
fn write_chart(host: &Host, folder: &str, template: &str) {
    host.files.write(&format!("{folder}/Chart.yaml"), "apiVersion: v2\nname: c\nversion: 1.0.0");
    host.files.write(&format!("{folder}/templates/t.yaml"), template);
}

fn job(value: &str) -> String {
    let pod = format!(
        "{{restartPolicy: Never, containers: [{{name: c, image: i, env: [{{name: A, value: {value} }} ]}}]}}"
    );
    format!(
        "{{apiVersion: batch/v1, kind: Job, metadata: {{name: NAME}}, spec: {{template: {{spec: {pod} }} }} }}"
    )
}

fn pod(value: &str) -> String {
    let spec = format!("{{containers: [{{name: c, image: i, env: [{{name: A, value: {value} }} ]}}]}}");
    format!("{{apiVersion: v1, kind: Pod, metadata: {{name: NAME}}, spec: {spec} }}")
}
