//! The phases of the real kubeadm that only write to the API.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::Lab;

pub const KUBEADM_CONFIG: &str = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config";

impl Lab {
    /// `phase` is `upload-config kubeadm`, `addon coredns` or `addon kube-proxy`. Only for 1.34.
    pub fn kubeadm(&self, phase: &str, pod_subnet: &str) {
        self.kubeadm_with(phase, &json!({ "networking": { "podSubnet": pod_subnet } }));
    }

    /// `settings` are merged into the ClusterConfiguration. Returns the file that kubeadm was given.
    pub fn kubeadm_with(&self, phase: &str, settings: &Value) -> PathBuf {
        let api_version = "kubeadm.k8s.io/v1beta4";
        let init = json!({
            "apiVersion": api_version, "kind": "InitConfiguration", "localAPIEndpoint": { "advertiseAddress": "192.0.2.1" },
            "nodeRegistration": { "name": "cp-1", "criSocket": "unix:///nowhere" },
        });
        let mut cluster = json!({
                   "apiVersion": api_version, "kind": "ClusterConfiguration", "kubernetesVersion": "v1.34.3",
                   "controlPlaneEndpoint": format!("127.0.0.1:{}", self.port), "certificatesDir": self.file("pki"),
        });
        json_patch::merge(&mut cluster, settings);
        let config = self.sandbox.write("kubeadm.yaml", format!("{init}\n---\n{cluster}\n"));
        self.shell(&format!(
            "kubeadm init phase {phase} --config {} --kubeconfig $KUBECONFIG",
            config.display()
        ));
        config
    }

    pub fn upload_facts(&self, pod_subnet: &str) {
        self.kubeadm("upload-config kubeadm", pod_subnet);
    }
}
