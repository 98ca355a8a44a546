//! `check`, `render`, `plan` and `push` render a chart ahead. Also the limits on a release's size.

use super::*;

/// Text that does not compress.
fn noise(bytes: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(1);
    Vec::from_iter((0..bytes).map(|_| rng.u8(..)))
}

#[test]
fn what_helm_template_refuses_is_bad_input_and_blocks_a_plan() {
    with_each_helm(|site| {
        for (file, content, cause) in [
            (
                OBJECTS,
                "{{ fail (print \"too weak: \" .Values.password) }}",
                "the chart refuses its values: too weak",
            ),
            (
                "shop/values.schema.json",
                r#"{"required": ["size"]}"#,
                "do not fit the chart's values.schema.json",
            ),
            (
                "shop/Chart.yaml",
                "apiVersion: v2\nname: shop\nversion: 1.0.0\ntype: library",
                "library charts are not installable",
            ),
            ("shop/crds/bad.yaml", "kind: [", "crds/bad.yaml:"),
        ] {
            site.lab.call("DELETE", &format!("{NODES}/{}", site.node(1)), &Value::Null);
            let host = site.machine_with(&[MAP]);
            host.files.write("values.yaml", "password: hunter2");
            host.files.write(file, content);
            for (command, code) in [("check", 2), ("push", 2), ("plan", 1)] {
                host.run(command).exits(code).says(&[cause]).never_says("hunter2");
            }
        }
        assert_eq!(site.lab.writes(), [""; 0]);
    });
}

#[test]
fn a_chart_that_insists_on_a_type_passes_the_check_where_the_cluster_has_it() {
    with_each_helm(|site| {
        let insisting =
            "{{ if not (.Capabilities.APIVersions.Has \"x.test/v1\") }}{{ fail \"no gadgets\" }}{{ end }}";
        let host = site.machine_with(&[MAP, insisting]);
        host.run("check").exits(2).says(&["no gadgets"]);
        site.lab.define("x.test", "v1", "Gadget", "Namespaced");
        host.run("check").exits(0);
    });
}

#[test]
fn render_prints_a_charts_objects_with_their_patches_and_without_secrets_or_hooks() {
    with_each_helm(|site| {
        let host = site.machine(1, "password: hunter2");
        site.configure(
            &host,
            "[patch.it]\nresource = 'deploy/shop'\nnamespace = 'NAMESPACE'\npatch.spec.replicas = 7",
        );
        let rendered = host.run("render").exits(0).never_says("aHVudGVyMg").never_says("shop-installed");
        rendered.says(&[
            "replicas: 7",
            "tills.shop.test",
            "shop-cache",
            &format!("namespace: {}", site.name),
            &format!("# {}", site.step),
        ]);
        host.run(&format!("render {} --show-secrets", site.step)).exits(0).says(&["aHVudGVyMg"]);
    });
}

#[test]
fn plan_shows_each_field_that_would_change_and_which_differ_at_every_rendering() {
    with_each_helm(|site| {
        let tagged = APP.replace("'app:1'", "'app:{{ .Values.tag }}'");
        let host = site.machine_with(&[&tagged, GENERATED, MAP, AGENT]);
        host.files.write("values.yaml", "tag: good");
        host.bootstrap();
        host.files.write("values.yaml", "tag: wrong");
        let field = "~ spec.template.spec.containers[name=app].image: ";
        let plan = host
            .run("plan")
            .exits(0)
            .never_says("app:wrong")
            .never_says("daemonset/")
            .never_says("configmap/");
        plan.says(&[
            &format!("{field}(hidden)\n      ! its pods will restart"),
            "~ data.password: (hidden), which differs at every rendering",
        ]);
        host.run("plan --show-secrets").says(&[&format!(r#"{field}"app:good" -> "app:wrong""#)]);
        host.with_env("PATH", "/nowhere")
            .run("push --dry-run")
            .exits(0)
            .says(&["~ upgrade", "its objects are not shown"]);
    });
}

#[test]
fn check_refuses_a_release_that_would_not_fit_its_secret_and_no_other() {
    with_each_helm(|site| {
        let host = site.machine_with(&[MAP]);
        host.files.write("shop/blob", noise(790 << 10));
        host.run("check").exits(2).says(&["larger than the 1 MiB"]);
        let install = format!("install shop {} --create-namespace", host.files.path("shop").display());
        assert!(!site.command(&install).output().unwrap().status.success());

        host.files.write("shop/blob", noise(740 << 10));
        host.run("check").exits(0);
        host.bootstrap();
    });
}

#[test]
fn a_pending_release_that_fills_its_secret_is_marked_failed_and_blocks_no_good_chart() {
    with_each_helm(|site| {
        let host = site.machine_with(&[&APP.replace("replicas: 1", "replicas: -1")]);
        // The cause is quoted in the description, for which there is then no room.
        let long_cause =
            String::from_iter(noise(30 << 10).into_iter().map(|byte| char::from(b'a' + byte % 26)));
        let proxy = Proxy::start(&site.lab, move |seen| {
            match seen.is_helms() && seen.is_write() && seen.path.contains("/deployments") {
                true => Fault::Refusal(400, long_cause.clone()),
                false => Fault::None,
            }
        });
        host.files.write("shop/blob", noise(752 << 10));
        host.running(Host::binary()).using(&proxy.kubeconfig).run("run --once").exits(1);
        let secret = site.get("secrets/sh.helm.release.v1.shop.v1");
        assert_eq!(site.history(), "1:failed");
        assert!(secret["data"]["release"].as_str().unwrap().len() < 1 << 20, "Helm itself had room");

        fs::remove_file(host.files.path("shop/blob")).unwrap();
        set_objects(&host, &[APP]);
        host.bootstrap();
        assert_eq!(site.history(), "1:failed 2:deployed");
    });
}

#[test]
fn a_chart_of_52_megabytes_is_read_back() {
    with_each_helm(|site| {
        let host = site.machine_with(&[MAP]);
        for number in 0..13 {
            host.files.write(&format!("shop/files/{number}"), vec![0; 4_000_000]);
        }
        host.bootstrap().says(&["is deployed at revision 1"]);
    });
}

#[test]
fn a_plan_shows_no_value_that_has_become_a_key_of_an_object_that_the_server_refuses() {
    let site = Site::on(Lab::borrow().without_health(), &HELM_4);
    let host = site.machine_with(&[APP]);
    host.bootstrap();
    host.files.write("values.yaml", "password: hunter2");
    edit(&host, OBJECTS, "replicas: 1", "{{ .Values.password }}: 1");
    host.run("plan").says(&["+ spec.*"]).never_says("hunter2");
}
