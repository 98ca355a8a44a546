//! Jinja in the configuration's values.

use serde_json::json;

use super::*;

#[test]
fn variables_name_paths_charts_objects_nodes_labels_taints_and_the_version() {
    let lab = cluster();
    lab.create(CONFIGMAPS, configmap("lyon-patched"));
    lab.create(CONFIGMAPS, configmap("lyon-old"));
    let config = r#"version = "2027.{{ build }}"
        vars_files = ["site.yaml", "{{ site }}.yaml"]
        untaint = { settle = "0s", names = "{{ nodes }}" }
        infra = { labels = "{{ infra_labels }}", selector = "kubernetes.io/hostname in ({{ nodes | join(',') }})" }
        nodes.a = { names = ["{{ nodes }}", "cp-2"], labels = { rack = "{{ rack }}" }, taints = ["{{ site }}:PreferNoSchedule"] }
        apply.a = { path = "{{ site }}/a.yaml", namespace = "{{ namespace }}" }
        helm.a = { chart = "{{ site }}/chart", values = "{{ values_files }}", release = "{{ site }}", namespace = "{{ site }}" }
        patch.a = { resource = "cm/{{ site }}-patched", patch.data.a = "{{ no template }}" }
        absent.a.resource = "cm/{{ site }}-old"
        wait.a = { resource = "nodes", selector = "rack={{ rack }}", exists = true }"#;
    let files = [
        (
            "site.yaml",
            "{site: lyon, build: 12, rack: 7, nodes: [cp-1], infra_labels: {tier: edge}, values_files: [v.yaml]}",
        ),
        ("lyon.yaml", "namespace: kube-public"),
        ("lyon/a.yaml", &map("a", "b")),
        ("lyon/chart/Chart.yaml", CHART),
        ("lyon/chart/templates/a.yaml", &map("{{ .Release.Name }}", "{{ .Values.word }}")),
        ("v.yaml", "word: chosen"),
    ];
    let host = with_files(lab.host("cp-1", config), &files);
    host.run("render nodes.a")
        .exits(0)
        .says(&["names:\n- cp-1\n- cp-2\nlabels:\n  rack: '7'\ntaints:\n- lyon:PreferNoSchedule"]);
    host.bootstrap();
    assert_eq!(lab.site_report("cp-1")["version"], "2027.12");
    assert_eq!((lab.matching("rack=7").len(), lab.matching("tier=edge")), (2, vec!["cp-1".to_owned()]));
    assert_eq!(lab.taints("cp-1"), ["lyon:PreferNoSchedule"]);
    assert!(
        lab.exists("/api/v1/namespaces/kube-public/configmaps/a")
            && !lab.exists(&format!("{CONFIGMAPS}/lyon-old"))
    );
    assert_eq!(lab.get("/api/v1/namespaces/lyon/configmaps/lyon")["data"]["a"], "chosen");
    assert_eq!(value(&lab, "lyon-patched"), json!("{{ no template }}"));
    host.run("plan --exit-code").exits(0);
}

#[test]
fn a_later_layer_replaces_a_template_and_a_path_is_relative_to_the_file_that_has_it() {
    let files = [
        ("a.yaml", &*map("plain", "b")),
        ("conf.d/lyon.yaml", &map("of-drop-in", "b")),
        ("lyon.yaml", &map("of-main", "b")),
    ];
    let host = offline("vars.site = 'lyon'\napply.a.path = '{{ site }}.yaml'", &files);
    host.run("render").exits(0).says(&["name: of-main"]);
    for (path, name) in [("{{ site }}.yaml", "of-drop-in"), ("../a.yaml", "plain")] {
        host.files.write("conf.d/site.toml", format!("apply.a.path = '{path}'"));
        host.run("render").exits(0).says(&[&format!("name: {name}")]);
    }
    host.with_env("NODESTRAP_APPLY__A__PATH", "{{ gone | default(site, true) }}.yaml")
        .run("render")
        .exits(0)
        .says(&["name: of-main"]);
}

#[test]
fn what_a_variable_holds_adds_no_key_or_table_and_a_fault_names_its_file_line_and_key() {
    for (setting, variable, cause) in [
        ("apply.a.path = '{{ x }}'", r#""a\"\nprune = true""#, "No such file"),
        (
            "apply.a.path = '{{ x }}'",
            "{prune: 'true'}",
            "once rendered, apply.a.path takes a path in quotes; this is a table",
        ),
        ("apply.a.path = '{{ x }}'", "!unsafe '{{ 1 + 1 }}'", "{{ 1 + 1 }}: No such file"),
        ("apply.a = '{{ x }}'", "{path: a}", "apply.a takes no Jinja"),
        ("apply.a.enabled = '{{ x }}'", "true", "apply.a.enabled takes no Jinja; write when"),
        ("nodes.a.labels = 'pool={{ x }}'", "a,admin=true", "nodes.a.labels: a variable here holds a comma"),
        (
            "nodes.a.selector = 'pool in ({{ x }})'",
            "a),b in (c",
            "nodes.a.selector: a variable here holds a comma",
        ),
        ("nodes.a.labels.pool = '{{ x }}'", "a,admin=true", "once rendered, nodes.a.labels.pool: bad value"),
        ("nodes.a.labels.gpu = '{{ x }}'", "yes", "nodes.a.labels: it gives true or false"),
        ("nodes.a.names = '{{ x }}'", "~", "nodes.a.names: it gives no value"),
        ("untaint.names = '{{ x }}'", "[]", "untaint.names: it is empty"),
        ("apply.a.path = 'a-{{ x }}.yaml'", "~", "apply.a.path: a variable here has no value"),
        ("apply.a.path = 'storage/{{ x }}'", "''", "apply.a.path: a variable here has no value"),
        ("version = '{{ x }}'", "1.10", "version: it gives a number with a point"),
        ("version = '{{ y }}'", "1", "version: y is undefined"),
        ("version = '{{ x }}'", "'{{ y }}'", "version: x is undefined, as at site.yaml:1: y is undefined"),
        ("version = '{{ cluster.version }}'", "1", "version: it cannot use the cluster's facts"),
        ("kubeconfig = '{{ x }}'", "a", "kubeconfig takes no Jinja"),
    ] {
        let host = offline(
            &format!("vars_files = ['site.yaml']\n{setting}"),
            &[("site.yaml", &format!("x: {variable}"))],
        );
        host.run("check").exits(2).says(&["config.toml:2: ", cause]);
    }
}

#[test]
fn an_unknown_filter_is_named_within_map_and_a_missing_file_says_where_it_was_looked_for() {
    for (expression, cause) in [
        ("{{ [1] | map('nosuch') | list }}", "the filter nosuch is unknown"),
        ("{{ [{'a': 1}] | selectattr('a', 'nosuch') | list }}", "the test nosuch is unknown"),
        ("{{ 'a' | password_hash }}", "give a salt"),
        (
            "{{ lookup('file', 'key.pem') }}",
            "cannot look up key.pem: there is no such file in m/files, m, m/../files, m/..",
        ),
        ("{% include 'part' %}", "there is no such file in m/templates, m, "),
    ] {
        let host =
            offline("apply.a = { path = 'm', template = true }", &[("m/a.yaml", &map("a", expression))]);
        host.run("check").exits(2).says(&["m/a.yaml:6: ", cause]);
    }
}

#[test]
fn only_a_lookups_name_that_is_written_in_a_template_is_rendered_again() {
    let template =
        map("a", "{{ lookup('file', '{{ site }}.txt') }}-{{ lookup('file', lookup('env', 'NAME')) }}");
    let files = [("a.yaml", &*template), ("lyon.txt", "first"), ("{{ 1 }}", "second")];
    let host = offline("vars.site = 'lyon'\napply.a = { path = 'a.yaml', template = true }", &files)
        .with_env("NAME", "{{ 1 }}");
    host.run("render").exits(0).says(&["a: first-second"]);
}

#[test]
fn a_null_that_a_default_replaces_and_a_folder_with_its_slash_are_taken() {
    let config = "vars_files = ['site.yaml']\napply.a = { path = './{{ folder }}', namespace = '{{ indirect | default(\"shop\", true) }}' }";
    let files =
        [("site.yaml", "{unset: ~, indirect: '{{ unset }}', folder: m/}"), ("m/a.yaml", &map("a", "b"))];
    offline(config, &files).run("render").exits(0).says(&["namespace: shop"]);
}
