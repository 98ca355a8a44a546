//! Real admission webhooks and policies that stand in a write's way.

use std::net::TcpListener;

use serde_json::{Value, json};

use super::{Api, until};

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

fn rule(resource: &str) -> Value {
    json!({ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": [resource] })
}

/// A webhook server that takes connections and never answers.
pub struct SilentWebhook(TcpListener);

impl SilentWebhook {
    /// `kind` is `validating` or `mutating`. Returns once the API server calls it.
    pub fn register(api: &Api, kind: &str, resource: &str, policy: &str, seconds: u32) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hook = |name: &str, url: String, resource: &str, policy: &str| {
            json!({
                "name": name, "clientConfig": { "url": url }, "rules": [rule(resource)], "failurePolicy": policy,
                "timeoutSeconds": seconds, "sideEffects": "None", "admissionReviewVersions": ["v1"],
            })
        };
        // The canary fails at once, which shows cheaply that the configuration is in force.
        let mut canary = hook("canary.lab.test", "https://127.0.0.1:1".into(), "secrets", "Fail");
        canary["objectSelector"] = json!({ "matchLabels": { "canary": kind } });
        let silent =
            hook("silent.lab.test", format!("https://{}", listener.local_addr().unwrap()), resource, policy);
        let configuration = json!({ "metadata": { "name": "silent" }, "webhooks": [silent, canary] });
        api.create(&format!("{ADMISSION}/{kind}webhookconfigurations"), configuration);
        let probe = json!({ "metadata": { "name": "canary", "labels": { "canary": kind } } });
        until("the webhook to be in force", || {
            api.call("POST", "/api/v1/namespaces/default/secrets?dryRun=All", &probe).0 == 500
        });
        Self(listener)
    }
}

impl Api {
    /// A policy that denies what fails the validation. It takes a moment to come into force.
    pub fn add_policy(&self, name: &str, rule: Value, validation: Value) {
        let metadata = json!({ "name": name });
        let spec = json!({ "matchConstraints": { "resourceRules": [rule] }, "validations": [validation] });
        self.create(
            &format!("{ADMISSION}/validatingadmissionpolicies"),
            json!({ "metadata": metadata, "spec": spec }),
        );
        let spec = json!({ "policyName": name, "validationActions": ["Deny"] });
        self.create(
            &format!("{ADMISSION}/validatingadmissionpolicybindings"),
            json!({ "metadata": metadata, "spec": spec }),
        );
    }

    /// Makes the server answer 422 to a write that gives these nodes the label. The first must exist.
    pub fn forbid_label(&self, key: &str, nodes: &[&str], message: &str) {
        let expression = format!("!(object.metadata.name in {nodes:?} && '{key}' in object.metadata.labels)");
        self.add_policy("label", rule("nodes"), json!({ "expression": expression, "message": message }));
        let (path, probe) = (
            format!("/api/v1/nodes/{}?dryRun=All", nodes[0]),
            json!({ "metadata": { "labels": { key: "" } } }),
        );
        until("the policy to be in force", || self.call("PATCH", &path, &probe).0 == 422);
    }
}
