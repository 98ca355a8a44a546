//! A manifest and a chart of the same objects end the same, whatever happens to them.

use super::*;

/// Each row has what happens after a first run, and how that ends: the last exit code, the step's code or `drift`, and the
/// Deployment's image and replicas. `same` says that it is still the first Deployment.
///
/// `upgrade` changes the images in the files, and `run` is a `run --once`. What is no such verb goes into the configuration.
const ROWS: [(&str, &[&str], &str); 14] = [
    ("deletion", &["delete", "run"], "0 app:1 x1 anew"),
    ("drift", &["scale", "run"], "0 drift app:1 x3 same"),
    ("a conflict", &["scale", "upgrade", "run"], "1 field-conflict app:1 x3 same"),
    ("force at an upgrade", &["scale", "upgrade", "force = true", "run"], "0 app:2 x1 same"),
    ("force against drift", &["force = true", "run", "scale", "run"], "0 app:1 x1 same"),
    ("a raised revision", &["scale", "revision = 1", "run"], "0 app:1 x1 same"),
    ("ignore", &["scale", "upgrade", "ignore = ['spec.replicas']", "run"], "0 app:2 x3 same"),
    ("once", &["once = true", "run", "upgrade", "delete", "run"], "0 gone"),
    ("a patch", &[PATCH, "run", "upgrade", "run"], "0 app:2 x5 same"),
    ("a patch that is dropped", &[PATCH, "run", "# none", "run"], "0 app:1 x1 same"),
    ("a toleration", &[TOLERATE, "upgrade", "run"], "0 app:2 x1 same tolerant after 2 writes"),
    ("absent", &["[absent.it]\nresource = 'namespace/NAMESPACE'", "run"], "1 object-held app:1 x1 same"),
    ("remove", &["remove = true", "run"], "0 gone"),
    ("a rollback", &["upgrade", PATCH, "run", "rollback"], "0 app:1 x1 same"),
];
const PATCH: &str =
    "[patch.it]\nresource = 'deployment/app'\nnamespace = 'NAMESPACE'\npatch.spec.replicas = 5";
const TOLERATE: &str = "[tolerate.it]\ndaemonset = 'agent'\nnamespace = 'NAMESPACE'";

/// `table` is the step's, without its namespace.
fn outcome(site: &Site, table: &str, events: &[&str]) -> String {
    site.create_namespace();
    let host = site.machine_with(&[APP, AGENT, CLAIM]);
    fs::remove_file(host.files.path("conf.d/more.toml")).unwrap();
    let configure = |more: &str| {
        let config =
            format!("untaint.settle = '0s'\ninfra.enabled = false\n{table}\nnamespace = 'NAMESPACE'\n{more}");
        host.configure(config.replace("NAMESPACE", &site.name));
    };
    configure("");
    let mut code = host.bootstrap().code;
    let first = site.uid("deployments/app");
    for event in events {
        match *event {
            "delete" => site.lab.delete(&site.path("deployments/app")),
            "scale" => drop(site.kubectl("scale deployment app --replicas=3")),
            "upgrade" => edit(&host, OBJECTS, ":1'", ":2'"),
            "run" => code = host.run("run --once").code,
            "rollback" => {
                let _agent = host.serve();
                code = host.run("rollback").code;
            }
            more => configure(more),
        }
    }

    let mut words = vec![code.unwrap().to_string()];
    for step in host.run("plan --json").json()["steps"].as_array().unwrap() {
        words.extend(step["code"].as_str().map(str::to_owned));
        words.extend((step["drift"] != json!([])).then(|| "drift".into()));
    }
    assert!(site.get("persistentvolumeclaims/claim")["metadata"]["deletionTimestamp"].is_null());
    if !site.has("deployments/app") {
        return words.join(" ") + " gone";
    }
    let app = site.get("deployments/app");
    let age = if app["metadata"]["uid"] == first { "same" } else { "anew" };
    words.push(format!("{} x{} {age}", image(&app), app["spec"]["replicas"]));
    let agent = site.get("daemonsets/agent");
    if agent["spec"]["template"]["spec"]["tolerations"].is_array() {
        words.push(format!("tolerant after {} writes", agent["metadata"]["generation"]));
    }
    words.join(" ")
}

fn holds_each_row(helm: &'static Helm, table: &str) {
    for (name, events, expected) in ROWS {
        assert_eq!(
            outcome(&Site::on(Lab::borrow().without_health(), helm), table, events),
            expected,
            "{name}"
        );
    }
}

#[test]
fn a_manifest_gives_each_outcome() {
    holds_each_row(&HELM_4, &format!("[apply.shop]\npath = '{OBJECTS}'"));
}

#[test]
fn a_chart_gives_each_outcome_with_helm_3() {
    holds_each_row(&HELM_3, "[helm.shop]\nchart = 'shop'");
}

#[test]
fn a_chart_gives_each_outcome_with_helm_4() {
    holds_each_row(&HELM_4, "[helm.shop]\nchart = 'shop'");
}
