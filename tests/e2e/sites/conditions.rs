//! `when`, and what `check` says of the steps that are off.

use serde_json::json;

use super::*;

#[test]
fn when_switches_off_every_table_that_takes_enabled_and_check_says_why() {
    let tables = [
        ("untaint", ""),
        ("infra", ""),
        ("health", ""),
        ("machinesets", "mirror_taints = true"),
        ("nodes.a", "labels = 'a=b'"),
        ("apply.a", "path = 'a.yaml'"),
        ("helm.a", "chart = 'chart'"),
        ("patch.a", "resource = 'cm/p'\npatch.data.a = 'b'"),
        ("absent.a", "resource = 'cm/gone'"),
        ("wait.a", "resource = 'deploy/w'"),
        ("tolerate.a", "daemonset = 'd'"),
    ];
    let config =
        String::from_iter(tables.map(|(table, keys)| format!("[{table}]\nwhen = 'on | bool'\n{keys}\n")));
    let host = |on| {
        offline(&config, &[("a.yaml", &map("a", "b")), ("chart/Chart.yaml", CHART)])
            .with_env("NODESTRAP_VARS__ON", on)
    };
    host("yes").run("check").exits(0).says(&["apply.a", "tolerate.a"]).never_says("Off:");
    let checked = host("no")
        .run("check")
        .exits(0)
        .says(&["Off: untaint, because when = \"on | bool\" is false, at config.toml:2"]);
    host("no").run("plan --graph").exits(0).says(&["untaint (off)", "apply.a (off)"]);
    let steps = checked.stdout.lines().find(|line| line.starts_with("Steps: ")).unwrap();
    for (table, _) in tables {
        assert!(
            checked.stdout.contains(&format!("Off: {table}, because when")) && !steps.contains(table),
            "{table}"
        );
    }
}

#[test]
fn a_list_stops_at_its_first_false_and_a_table_that_is_off_needs_no_variable_or_file() {
    let config = "[apply.a]\nwhen = ['size is defined', 'size > 1']\npath = '{{ missing }}.yaml'\n[apply.b]\nenabled = false\nwhen = 'missing'\npath = 'b'";
    let said = [
        "Off: apply.a, because when = \"size is defined\" is false",
        "Off: apply.b, because enabled = false, at config.toml:5",
    ];
    let host = Host::new(config);
    host.run("check").exits(0).says(&said);
    host.files.write("conf.d/on.toml", "\n[apply.a]\nwhen = true");
    host.run("check").exits(2).says(&["config.toml:3: apply.a.path: missing is undefined"]);
}

#[test]
fn a_bad_condition_is_refused_with_its_file_line_and_key() {
    for (when, cause) in [
        ("'gone == 1'", "apply.a.when: gone is undefined"),
        ("'word'", "apply.a.when: it gives text, and must give true or false"),
        ("'word ='", "apply.a.when: not valid Jinja"),
        ("\"'{{ word }}' == 'a'\"", "without braces"),
        ("''", "write one expression"),
        ("'cluster.version is defined'", "cannot use the cluster's facts"),
        ("'subnet | default(0) == 0'", "cannot use the cluster's facts"),
        ("1", "apply.a.when takes a condition in quotes"),
    ] {
        let config = format!(
            "vars = {{ word = 'hunter2', subnet = '{{{{ cluster.pod_subnet }}}}' }}\n[apply.a]\nwhen = {when}\npath = 'a'"
        );
        Host::new(&config).run("check").exits(2).says(&["config.toml:3: ", cause]).never_says("hunter2");
    }
}

#[test]
fn a_table_that_only_switches_off_a_misspelt_step_is_refused() {
    let host = offline("[apply.storage]\npath = '{{ \"a\" }}.yaml'", &[("a.yaml", &map("a", "b"))]);
    for table in [
        "[apply.storag]\nenabled = false",
        "[helm.storage]\nenabled = false",
        "[apply.Storage]\nwhen = 'false'",
    ] {
        host.files.write("conf.d/site.toml", table);
        for command in ["check", "run --once"] {
            host.run(command).exits(2).says(&["conf.d/site.toml:1: ", "did you mean apply.storage?"]);
        }
    }
    for table in [
        "[apply.storage]\nenabled = false",
        "[apply.legacy]\nenabled = false",
        "[apply.storag]\nenabled = false\npath = 'b'",
    ] {
        host.files.write("conf.d/site.toml", table);
        host.run("check").exits(0).says(&["Off: apply."]);
    }
}

#[test]
fn check_refuses_a_wait_on_a_workload_that_only_a_step_that_is_off_makes() {
    let web = workload("Deployment", "web", json!({}));
    let web = serde_json::to_string_pretty(&web).unwrap();
    let files = [("web.json", &*web), ("chart/Chart.yaml", CHART), ("chart/templates/web.yaml", &web)];
    let check = |config: &str| {
        offline(&format!("[wait.web]\nresource = 'deploy/web'\n{config}"), &files).run("check")
    };
    let off = "[apply.web]\npath = 'web.json'\nenabled = false\n";
    check(off)
        .exits(2)
        .says(&["config.toml:1: wait.web waits for deploy/web, which only apply.web makes, and that is off"]);
    check("[helm.web]\nchart = 'chart'\nwhen = false").exits(2).says(&["which only helm.web makes"]);
    for config in [
        format!("optional = true\n{off}"),
        format!("when = false\n{off}"),
        format!("{off}[helm.other]\nchart = 'chart'"),
    ] {
        check(&config).exits(0).never_says("Warning");
    }
    check("after = ['apply.web']\n[apply.web]\npath = 'none.yaml'\nwhen = false")
        .exits(0)
        .says(&["Warning: config.toml:1: wait.web waits"]);
}

#[test]
fn a_changed_variable_takes_back_a_rule_orphans_a_manifest_and_is_followed_by_a_machine_with_old_variables() {
    let lab = cluster();
    let config = "vars_files = ['site.yaml']\n[untaint]\nsettle = '0s'\nwhen = 'not dedicated'
        [nodes.gpu]\nwhen = 'gpu'\nlabels.pool = '{{ site }}'
        [apply.gpu]\nwhen = 'gpu'\npath = 'gpu.yaml'\nprune = true
        [apply.app]\npath = 'app-{{ gpu | ternary(\"large\", \"small\") }}.yaml'\nprune = true\nafter = ['apply.gpu']";
    let files = [
        ("gpu.yaml", map("gpu", "b")),
        ("app-large.yaml", map("large", "b")),
        ("app-small.yaml", map("small", "b")),
    ];
    let files = files.each_ref().map(|(name, content)| (*name, content.as_str()));
    let [first, second] = ["cp-1", "cp-2"].map(|node| with_files(lab.host(node, config), &files));
    first.files.write("site.yaml", "{site: lyon, gpu: true, dedicated: false}");
    second.files.write("site.yaml", "{site: lyon, gpu: true, dedicated: true}");
    let mut agent = first.serve();
    assert_eq!((&*lab.labels("cp-1")["pool"], value(&lab, "large")), ("lyon", json!("b")));

    first.files.write("site.yaml", "{site: lyon, gpu: false, dedicated: false}");
    agent.reload();
    until("the prune", || {
        !lab.exists(&format!("{CONFIGMAPS}/large")) && !lab.labels("cp-1").contains_key("pool")
    });
    second.bootstrap().says(&["outdated"]);
    assert_eq!((value(&lab, "small"), value(&lab, "gpu")), (json!("b"), json!("b")));
    assert!(!lab.exists(&format!("{CONFIGMAPS}/large")) && !lab.taints("cp-2").is_empty());
    second.run("explain").never_says("warning");
}
