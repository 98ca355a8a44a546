//! `[patch]`, `[tolerate]` and a manifest of a chart's object are part of the release.

use super::*;

const TABLES: &str = "
[tolerate.agent]
daemonset = 'agent'
namespace = 'NAMESPACE'
[patch.agent]
resource = 'ds/agent'
namespace = 'NAMESPACE'
patch.spec.template.spec = { containers = [{ name = 'agent', image = 'mirror/agent' }], priorityClassName = 'high' }";

fn pod_spec(site: &Site) -> Value {
    site.get("daemonsets/agent")["spec"]["template"]["spec"].take()
}

fn generation(site: &Site) -> u64 {
    site.lab.generation(&site.path("daemonsets/agent"))
}

#[test]
fn an_install_and_an_upgrade_roll_the_pods_once_and_never_without_the_patch() {
    with_each_helm(|site| {
        let host = site.machine_with(&[AGENT, MAP]);
        site.configure(&host, TABLES);
        host.run("plan").exits(0).says(&["it is part of the release of", "the tolerations are applied with"]);
        host.bootstrap();
        let is_patched = || {
            pod_spec(site)["tolerations"].is_array()
                && pod_spec(site)["containers"][0]["image"] == "mirror/agent"
        };
        assert!(is_patched() && generation(site) == 1);
        assert_has(
            &site.by_hand("get manifest shop"),
            &["mirror/agent", "operator: Exists", MAP.split(", ").nth(1).unwrap()],
        );

        edit(&host, OBJECTS, "image: 'agent:1'", "image: 'agent:2', args: [new]");
        site.configure(&host, &TABLES.replace("high", "higher"));
        host.bootstrap();
        assert!(is_patched() && generation(site) == 2);
        assert_eq!(pod_spec(site)["priorityClassName"], "higher");
        without_helm(&host).run("plan --exit-code").exits(0);

        site.configure(&host, "");
        host.run("plan")
            .says(&["~ the patches that are part of it", "- spec.template.spec.priorityClassName"]);
        host.bootstrap();
        assert_eq!(image(&site.get("daemonsets/agent")), "agent:2");
        assert!(pod_spec(site)["tolerations"].is_null() && pod_spec(site)["priorityClassName"].is_null());
        assert_eq!((generation(site), &*site.history()), (3, "1:superseded 2:superseded 3:deployed"));
    });
}

#[test]
fn a_patch_that_was_made_live_is_no_conflict_at_the_next_upgrade() {
    with_each_helm(|site| {
        let host = site.machine_with(&[AGENT]);
        site.configure(&host, TABLES);
        host.bootstrap();
        site.kubectl("set image daemonset/agent agent=theirs");
        without_helm(&host).bootstrap().says(&["patched spec.template"]);

        site.configure(&host, &TABLES.replace("mirror/", "other/"));
        host.bootstrap();
        assert_eq!(
            (image(&site.get("daemonsets/agent")), &*site.history()),
            ("other/agent", "1:superseded 2:deployed")
        );
    });
}

#[test]
fn a_folded_patch_restarts_its_workloads_once_when_it_changes() {
    with_each_helm(|site| {
        let host = site.machine_with(&[AGENT, MAP]);
        let table = "[patch.map]\nresource = 'cm/map'\nnamespace = 'NAMESPACE'\nrestart = ['ds/agent']\npatch.data.key = 'VALUE'";
        for (value, rolls) in [("first", 1), ("second", 2)] {
            site.configure(&host, &table.replace("VALUE", value));
            host.bootstrap();
            assert_eq!(
                (&site.get("configmaps/map")["data"]["key"], generation(site)),
                (&json!(value), rolls)
            );
        }
        host.files.write("values.yaml", "unused: true");
        host.bootstrap();
        assert_eq!(generation(site), 2);
        host.run("plan --exit-code").exits(0);
    });
}

#[test]
fn a_manifest_of_a_charts_object_wins_and_neither_step_is_blocked() {
    with_each_helm(|site| {
        site.create_namespace();
        let definition = |label: &str| {
            let mut definition = crd("x.test", "v1", "Gadget", "Namespaced");
            definition["metadata"]["labels"] = json!({ "from": label });
            serde_json::to_string_pretty(&definition).unwrap()
        };
        let host = site.machine_with(&[MAP, &definition("chart")]);
        site.configure(&host, "[apply.types]\npath = '../types.json'");
        for (chart, manifest) in [("chart", "one"), ("later", "one"), ("later", "two")] {
            set_objects(&host, &[MAP, &definition(chart)]);
            host.files.write("types.json", definition(manifest));
            host.bootstrap();
            assert_eq!(site.kubectl("get crd gadgets.x.test -o jsonpath={.metadata.labels.from}"), manifest);
            host.run("plan --exit-code").exits(0);
        }
    });
}

#[test]
fn a_patch_changes_nothing_else_in_a_chart_of_untidy_yaml() {
    let untidy = "# Only a comment.
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: NAME
  annotations:
  labels:
    twice: first
    twice: second
data:
  word: 'on'
  number: '0644'
  anchored: &shared 1e3x
  alias: *shared
  text: |
    one
      two
---
apiVersion: v1
kind: ConfigMap
metadata: {name: NAME-spaced}
data:
  text: |
    one\x20
    two
---
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: ConfigMap, metadata: {name: NAME-listed}, data: {a: b} }";
    with_each_helm(|site| {
        let host = site.machine_with(&[&untidy.replace("NAME", "patched"), &untidy.replace("NAME", "plain")]);
        let contents = || {
            let maps = site.lab.list(&site.path("configmaps")).into_iter();
            Vec::from_iter(
                maps.map(|map| json!([map["metadata"]["name"], map["metadata"]["labels"], map["data"]])),
            )
        };
        site.by_hand(&format!("install shop {} --create-namespace", host.files.path("shop").display()));
        let by_helm_alone = contents();
        host.bootstrap().never_says("drift");

        let patch = |name| {
            format!(
                "[patch.{name}]\nresource = 'cm/{name}'\nnamespace = 'NAMESPACE'\npatch.metadata.annotations.a = 'b'\n"
            )
        };
        site.configure(&host, &(patch("patched") + &patch("patched-listed")));
        host.bootstrap().says(&["as revision 2"]);
        assert_eq!((by_helm_alone.len(), contents()), (6, by_helm_alone));
        host.run("plan --exit-code").exits(0);
    });
}
