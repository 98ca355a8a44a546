//! `push --dry-run` over several sites, and a rollout together with charts, patches, facts and prune.

use super::*;

const SECRET: &str = "---\n{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {token: 'hunter2-{{ site }}'}}\n";
const OWN: &str = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: 'only-{{ site }}'}}\n";

#[test]
fn what_the_sites_share_is_shown_once_with_no_secret_and_nothing_is_written() {
    let fleet = Fleet::of(3);
    fleet.set_release(2);
    fleet.laptop.files.write("app.yaml", format!("{MAP}{SECRET}{{% if site == 'b' %}}\n{OWN}{{% endif %}}"));
    fleet.sites.iter().for_each(|site| site.clear_audit());
    let text = fleet.run("push --dry-run").exits(0).never_says("hunter2").never_says("aHVudGVy").stdout;
    assert_has(
        &text,
        &[
            "3 sites: a, b, c\n  steps\n    ~ apply.app\n",
            "1 site: b\n  apply.app: configmap/default/only-b\n",
        ],
    );
    assert_eq!(text.matches(r#"~ data.release: "1" -> "2""#).count(), 1, "{text}");
    assert!(text.ends_with("3 sites: 3 would be updated. This was a dry run.\n"), "{text}");

    let report = fleet.run("push --dry-run --json").exits(0).never_says("hunter2").json();
    let objects = |group: usize| {
        Vec::from_iter(
            report["groups"][group]["changes"]
                .as_array()
                .unwrap()
                .iter()
                .map(|change| change["object"].as_str()),
        )
    };
    assert_eq!(objects(0), [None, Some("configmap/default/app"), Some("secret/default/login")]);
    assert_eq!(
        (&report["groups"][1]["sites"], &report["ready"], &report["changed"]),
        (&json!(["b"]), &json!(false), &json!(true))
    );

    // It goes on past a site that would refuse the change.
    fleet.spoil("a");
    fleet.sites[1].set_offline(true);
    assert_eq!(
        fleet.outcomes("push --dry-run", 1),
        ["failed 1 blocked", "passed-over unreachable", "would-update 2"]
    );
    fleet.sites.iter().for_each(|site| assert_eq!(site.writes_and_events(), [""; 0]));
}

const TABLES: &str = "
    apply.app = { path = 'app.yaml', template = true, prune = true }
    helm.chart = { chart = 'chart', values = ['values.yaml'], template = true }
    patch.charted = { resource = 'cm/charted', patch.data.patched = '{{ site }}', template = true }
    absent.old = { resource = 'cm/old', when = \"site == 'b'\" }";

#[test]
fn each_site_gets_its_own_facts_in_a_chart_with_a_patch_beside_prune_and_absent() {
    let fleet = Fleet::empty(2, false);
    let files = &fleet.laptop.files;
    files.write("app.yaml", format!("{MAP}{OWN}"));
    fleet.run("push").exits(0);
    for (site, subnet) in fleet.sites.iter().zip(["10.1.0.0/16", "10.2.0.0/16"]) {
        site.upload_facts(subnet);
        site.create(CONFIGMAPS, configmap("old"));
    }
    files.write("app.yaml", MAP);
    files.write("chart/Chart.yaml", "apiVersion: v2\nname: chart\nversion: 1.0.0");
    let map = "{apiVersion: v1, kind: ConfigMap, metadata: {name: charted}, data: {subnet: '{{ required \"set a subnet\" .Values.subnet }}'} }";
    files.write("chart/templates/map.yaml", format!("# A map.\n{map}"));
    fleet.configure(2, TABLES);

    files.write("values.yaml", "subnet: '{{ cluster.pod_subnet if site == \"a\" else \"\" }}'");
    let before = fleet.writes_from_laptop();
    fleet.run("push").exits(2).says(&["b: error: config.toml:", "set a subnet", "no site was changed"]);
    files.write("values.yaml", "subnet: '{{ cluster.pod_subnet }}'");
    fleet.run("push --dry-run").exits(0).says(&[
        "+ helm.chart",
        "configmap/default/charted",
        "configmap/default/only-a",
        "absent.old",
    ]);
    assert_eq!(fleet.writes_from_laptop(), before);

    // The rollout is the same one whether or not a site's facts could be read, so the first site keeps the first batch.
    fleet.sites[1].set_offline(true);
    assert_eq!(fleet.outcomes("push", 1), ["updated 1", "passed-over unreachable"]);
    fleet.sites[1].set_offline(false);
    assert_eq!(fleet.outcomes("push", 0), ["unchanged", "updated 2"]);
    let names = |site: &Site| {
        Vec::from_iter(
            site.list(CONFIGMAPS).iter().map(|map| map["metadata"]["name"].as_str().unwrap().to_owned()),
        )
        .join(" ")
    };
    for (site, subnet, maps) in
        [(&fleet.sites[0], "10.1.0.0/16", "app charted old"), (&fleet.sites[1], "10.2.0.0/16", "app charted")]
    {
        assert_eq!(
            site.get(&format!("{CONFIGMAPS}/charted"))["data"],
            json!({ "subnet": subnet, "patched": site.name })
        );
        until("prune", || names(site) == maps);
    }

    assert_eq!(fleet.outcomes("rollback", 0), ["updated 1", "updated 2"]);
    assert_eq!(fleet.releases(), "1 1");
    assert!(fleet.sites[1].exists(&format!("{CONFIGMAPS}/only-b")));
}
