//! One agent installs, upgrades and leaves a release.

use super::*;

/// All that the chart has made, without what differs from one cluster to another.
fn objects(site: &Site) -> Vec<Value> {
    let paths = ["configmaps", "secrets", "deployments", "tills"].map(|kind| site.path(kind));
    let paths = paths.into_iter().chain(["/apis/apiextensions.k8s.io/v1/customresourcedefinitions".into()]);
    let mut objects = Vec::from_iter(paths.flat_map(|path| site.lab.list(&path)));
    objects.push(site.lab.get(&format!("/api/v1/namespaces/{}", site.name)));
    objects.retain(|object| object["type"] != "helm.sh/release.v1");
    for object in &mut objects {
        let Value::Object(metadata) = &mut object["metadata"] else { panic!() };
        metadata.retain(|key, _| ["name", "namespace", "labels", "annotations"].contains(&key.as_str()));
        object["status"].take();
    }
    objects
}

fn gives_the_objects_of_helm_install(release: &'static Release, helm: &'static Helm) {
    let ours = Site::on(Lab::borrow_of(release).without_health(), helm);
    let theirs = Site { name: ours.name.clone(), ..Site::on(Lab::borrow_of(release), helm) };
    let host =
        ours.machine(1, "greeting: on\nreplicas: 2\ncache: {size: 1}\npassword: \"p\\u0085: \\\"w\\\"\\n\"");
    let second = host.files.write("second.yaml", "replicas: 010\ncache: {size: 2.50}");
    ours.configure(&host, "values = ['../values.yaml', '../second.yaml']");
    host.bootstrap().says(&["installed shop-1.0.0, as revision 1"]);
    let first = host.files.path("values.yaml");
    theirs.by_hand(&format!(
        "install shop CHART --create-namespace -f {} -f {}",
        first.display(),
        second.display()
    ));

    let names = Vec::from_iter(objects(&ours).iter().map(|object| object["metadata"]["name"].to_string()));
    assert_has(&names.join(" "), &["shop-cache", "shop-installed", "tills.shop.test"]);
    assert_eq!(objects(&ours), objects(&theirs));
    for words in ["get values shop", "get manifest shop", "get hooks shop"] {
        assert_eq!(ours.by_hand(words), theirs.by_hand(words));
    }
    assert_has(&ours.by_hand("list"), &["deployed", "shop-1.0.0"]);
}

#[test]
fn helm_4_gives_the_objects_of_helm_install() {
    gives_the_objects_of_helm_install(&V1_34, &HELM_4);
}

#[test]
fn helm_3_gives_the_objects_of_helm_install() {
    gives_the_objects_of_helm_install(&V1_24, &HELM_3);
}

#[test]
fn only_a_change_of_the_chart_or_the_values_makes_a_revision_and_plan_says_which() {
    for helm in [&HELM_3, &HELM_4] {
        let site = Site::new(helm).without_health();
        let host = site.machine(1, "password: hunter2\ngreeting: hi");
        let idle = without_helm(&host);
        host.run("plan").exits(0).says(&["+ install shop-1.0.0, as revision 1"]);
        host.bootstrap().never_says("hunter2");

        host.files.write("values.yaml", "\u{feff}# The same.\r\ngreeting: 'hi'\r\npassword: hunter2\r\n");
        host.files.write("shop/templates/objects.yaml.bak", "{{ fail }}");
        idle.bootstrap();
        idle.run("plan --exit-code")
            .exits(0)
            .says(&["is deployed at revision 1, with shop-1.0.0 and these values"]);

        for (file, from, to, why) in [
            ("values.yaml", "hunter2", "hunter3", "~ the values under password"),
            // Without any values, Helm by itself would keep the old ones.
            ("values.yaml", "\n", "\n#", "~ the values under greeting, password"),
            ("shop/charts/cache/values.yaml", "64", "65", "~ the files of shop-1.0.0"),
            ("shop/Chart.yaml", "1.0.0", "1.1.0", "~ chart shop-1.0.0 -> shop-1.1.0"),
        ] {
            edit(&host, file, from, to);
            host.run("plan --exit-code").exits(1).says(&["~ upgrade, as revision", why]).never_says("hunter");
            host.bootstrap().says(&["upgraded to shop-1."]);
        }
        assert_eq!(site.history(), "1:superseded 2:superseded 3:superseded 4:superseded 5:deployed");
        assert_eq!(site.greeting(), "hello");
        assert_eq!(site.lab.get(&site.path("configmaps/shop-cache"))["data"]["size"], "65");
        let files = fs::read_dir(host.files.path("")).unwrap().map(|file| file.unwrap().file_name());
        assert_eq!(files.filter(|name| name.to_string_lossy().contains("helm-")).count(), 0);
    }
}

#[test]
fn values_may_be_templates_and_follow_the_clusters_facts() {
    let site = Site::on(Lab::borrow().without_health(), &HELM_4);
    let lab = &site.lab;
    let host = site.machine(1, "greeting: {{ site }} {{ cluster.pod_subnet }}");
    site.configure(&host, "template = true\n[vars]\nsite = 'lyon'");
    lab.upload_facts("10.1.0.0/16");
    let _agent = host.serve();
    assert_eq!(site.greeting(), "lyon 10.1.0.0/16");

    edit(&host, "shop/templates/objects.yaml", "greeting | quote", "not_reloaded | fail");
    lab.upload_facts("10.2.0.0/16");
    site.await_history("1:superseded 2:deployed");
    assert_eq!(site.greeting(), "lyon 10.2.0.0/16");
}

#[test]
fn the_rights_in_the_manual_are_enough() {
    let site = Site::new(&HELM_4).without_health();
    let (lab, name) = (&site.lab, &site.name);
    let host = site.machine(1, "").using(&lab.service_account(name));
    let account = json!({ "kind": "ServiceAccount", "namespace": "default", "name": name });
    lab.kubectl(&["apply", "-f", concat!(env!("CARGO_MANIFEST_DIR"), "/config/rbac.yaml")]);
    lab.bind(name, "nodestrap", account);
    until("the rights for nodes", || host.run("plan").exits(1).stdout.contains("cannot list secrets"));

    fs::remove_dir_all(host.files.path("shop/crds")).unwrap();
    let grant = format!(
        "kubectl create namespace {name}
         kubectl -n {name} create rolebinding {name} --clusterrole=cluster-admin --serviceaccount=default:{name}
         kubectl -n kube-system create role {name} --resource=secrets,leases --verb=get,list,watch,create,patch,delete
         kubectl -n kube-system create rolebinding {name} --role={name} --serviceaccount=default:{name}"
    );
    lab.shell(&grant);
    host.bootstrap();
    assert_eq!(site.history(), "1:deployed");
}

#[test]
fn a_charts_schema_is_obeyed_but_makes_helm_reach_no_address() {
    for helm in [&HELM_3, &HELM_4] {
        let site = Site::new(helm).without_health();
        let host = site.machine(1, "");
        host.files.write("shop/values.schema.json", r#"{"required": ["missing"]}"#);
        host.run("run --once").exits(1);
        host.files.write("shop/values.schema.json", "{}");
        let listener = Proxy::start(&site.lab, |_| Fault::Body("{}".into()));
        let schema = json!({ "properties": { "size": { "$ref": format!("http://127.0.0.1:{}/size.json", listener.port) } } });
        host.files.write("shop/charts/cache/values.schema.json", schema.to_string());
        host.bootstrap();
        assert_eq!((&*site.history(), listener.seen().len()), ("1:deployed", 0));
    }
}
