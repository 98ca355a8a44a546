//! The files in `crds/`, and the types and Namespaces that a chart needs.

use super::*;

const GADGET: &str = "{apiVersion: x.test/v1, kind: Gadget, metadata: {name: g} }";
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

fn definition(kind: &str, short_name: &str) -> String {
    let mut definition = crd("x.test", "v1", kind, "Namespaced");
    definition["spec"]["names"]["shortNames"] = json!([short_name]);
    definition.to_string()
}

#[test]
fn definitions_are_created_and_updated_before_each_upgrade_and_never_deleted() {
    with_each_helm(|site| {
        let host = site.machine_with(&[GADGET]);
        host.files.write("shop/crds/gadget.json", definition("Gadget", "old"));
        host.run("plan").exits(0).says(&["+ create from crds/gadget.json", "+ install"]);
        host.bootstrap();

        host.files.write("shop/crds/gadget.json", definition("Gadget", "new"));
        host.files.write("shop/crds/more/widget.json", definition("Widget", "w"));
        set_objects(&host, &[GADGET, &GADGET.replace("Gadget", "Widget")]);
        host.run("plan --show-secrets").exits(0).says(&[r#"shortNames[0]: "old" -> "new""#]);
        host.bootstrap();
        assert_eq!(site.kubectl("get new,w -o name"), "gadget.x.test/g\nwidget.x.test/g\n");

        site.kubectl("delete crd widgets.x.test");
        without_helm(&host).bootstrap();
        assert_eq!(site.kubectl("get widgets -o name"), "widget.x.test/g\n");

        fs::remove_dir_all(host.files.path("shop/crds/more")).unwrap();
        set_objects(&host, &[GADGET]);
        host.bootstrap().says(&["not deleted, because that would delete its custom resources"]);
        site.configure(&host, "remove = true");
        host.bootstrap();
        assert_eq!(site.lab.list(DEFINITIONS).len(), 2);
    });
}

#[test]
fn only_the_subcharts_that_helm_would_install_bring_their_definitions() {
    with_each_helm(|site| {
        let host = site.machine_with(&[MAP]);
        let dependencies = "dependencies:
- {name: alpha, version: 1.0.0, condition: alpha.enabled}
- {name: beta, version: 1.0.0, alias: second, condition: second.enabled}
- {name: gamma, version: 1.0.0, tags: [extras]}";
        host.files
            .write("shop/Chart.yaml", format!("apiVersion: v2\nname: shop\nversion: 1.0.0\n{dependencies}"));
        for (name, kind) in [("alpha", "Alpha"), ("beta", "Beta"), ("gamma", "Gamma"), ("delta", "Delta")] {
            host.files.write(
                &format!("shop/charts/{name}/Chart.yaml"),
                format!("apiVersion: v2\nname: {name}\nversion: 1.0.0"),
            );
            host.files.write(&format!("shop/charts/{name}/values.yaml"), "enabled: false");
            host.files.write(&format!("shop/charts/{name}/crds/it.yaml"), definition(kind, name));
        }
        let charts = host.files.path("shop/charts");
        site.by_hand(&format!("package {0}/beta --destination {0}", charts.display()));
        fs::remove_dir_all(charts.join("beta")).unwrap();
        for (values, expected) in [
            ("second: {enabled: true}", "betas deltas gammas"),
            ("{alpha: {enabled: true}, tags: {extras: false}}", "alphas deltas"),
        ] {
            let values = host.files.write("values.yaml", values);
            let by_helm = site.by_hand(&format!(
                "template shop {} --include-crds -f {}",
                host.files.path("shop").display(),
                values.display()
            ));
            for rendering in [by_helm, host.run("render").exits(0).stdout] {
                let found = ["alphas", "betas", "deltas", "gammas"]
                    .into_iter()
                    .filter(|plural| rendering.contains(plural));
                assert_eq!(Vec::from_iter(found).join(" "), expected);
            }
        }
    });
}

#[test]
fn a_chart_waits_for_a_type_and_for_a_namespace_and_goes_on_when_they_come() {
    with_each_helm(|site| {
        let host = site.machine_with(&[GADGET, &MAP.replace("name: map", "name: map, namespace: later")]);
        let mut agent = host.start("run");
        agent.await_status("the server has no Gadget in x.test/v1 yet");
        assert_eq!(host.step(&site.step)["state"], "waiting");
        site.lab.define("x.test", "v1", "Gadget", "Namespaced");
        host.await_code(&site.step, "object-absent");
        site.kubectl("create namespace later");
        agent.await_ready();
        assert_eq!(site.history(), "1:deployed");
    });
}

#[test]
fn a_release_whose_namespace_is_deleted_waits_until_that_has_gone() {
    with_each_helm(|site| {
        let host = site.machine_with(&[MAP]);
        let mut agent = host.serve();
        let namespace = format!("/api/v1/namespaces/{}", site.name);
        site.lab.delete(&namespace);
        // As the namespace controller would.
        site.kubectl("delete secrets,configmaps --all");
        assert_has(&host.await_code(&site.step, "object-terminating"), &["is being deleted"]);
        let mut emptied = site.lab.get(&namespace);
        emptied["spec"]["finalizers"] = json!([]);
        assert_eq!(site.lab.call("PUT", &format!("{namespace}/finalize"), &emptied).0, 200);
        agent.await_ready();
        assert!(site.has("configmaps/map") && site.history() == "1:deployed");
    });
}

#[test]
fn a_chart_may_hold_its_own_namespace_and_a_hook_may_make_another() {
    with_each_helm(|site| {
        let own = "apiVersion: v1\nkind: Namespace\nmetadata:\n  name: {{ .Release.Namespace }}\n  labels: {from: chart}";
        let hook = "{apiVersion: v1, kind: Namespace, metadata: {name: hooked, annotations: {helm.sh/hook: pre-install} } }";
        let host = site.machine_with(&[own, hook, &MAP.replace("name: map", "name: map, namespace: hooked")]);
        host.bootstrap();
        assert_eq!(
            site.kubectl("get namespaces -l from=chart -o name"),
            format!("namespace/{}\n", site.name)
        );
        assert_eq!(site.history(), "1:deployed");
    });
}

#[test]
fn a_raised_revision_renders_the_chart_again_for_a_type_that_has_come_since() {
    with_each_helm(|site| {
        let optional =
            format!("{{{{- if .Capabilities.APIVersions.Has \"x.test/v1\" }}}}\n{GADGET}\n{{{{- end }}}}");
        let host = site.machine_with(&[MAP, &optional]);
        host.bootstrap();
        site.lab.define("x.test", "v1", "Gadget", "Namespaced");
        site.configure(&host, "revision = 1");
        host.bootstrap();
        assert_eq!(site.kubectl("get gadgets -o name"), "gadget.x.test/g\n");
    });
}

#[test]
fn a_definition_stays_at_a_downgrade_and_if_a_manifest_or_another_release_has_it() {
    let short_name =
        |site: &Site| site.kubectl("get crd gadgets.x.test -o jsonpath={.spec.names.shortNames[0]}");
    for holder in ["a newer chart", "a manifest", "another release"] {
        let site = Site::on(Lab::borrow(), &HELM_4);
        let host = site.machine_with(&[MAP]);
        let newer = host.files.write("shop/crds/gadget.json", definition("Gadget", "newer"));
        match holder {
            "a newer chart" => drop(host.bootstrap()),
            "a manifest" => {
                fs::copy(newer, host.files.path("types.json")).unwrap();
                site.configure(
                    &host,
                    "once = true\nafter = ['apply.types']\n[apply.types]\npath = '../types.json'",
                );
            }
            _ => {
                host.files.write("other/Chart.yaml", "apiVersion: v2\nname: other\nversion: 1.0.0");
                host.files.write("other/templates/gadget.yaml", definition("Gadget", "newer"));
                site.by_hand(&format!(
                    "install other {} --create-namespace",
                    host.files.path("other").display()
                ));
            }
        }
        host.files.write("shop/crds/gadget.json", definition("Gadget", "older"));
        edit(&host, "shop/Chart.yaml", "1.0.0", "0.9.0");
        host.bootstrap().says(&["shop-0.9.0"]);
        assert_eq!(short_name(&site), "newer", "{holder}");
    }
}
