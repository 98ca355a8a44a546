//! Several agents, and one release.

use super::*;

#[test]
fn three_agents_make_one_revision_and_a_change_on_one_makes_one_more() {
    for helm in [&HELM_3, &HELM_4] {
        let site = Site::new(helm).without_health();
        let hosts = [1, 2, 3].map(|number| site.machine(number, "greeting: one"));
        let mut agents = hosts.each_ref().map(|host| host.start("run"));
        agents.iter_mut().for_each(|agent| drop(agent.await_ready()));
        assert_eq!(site.history(), "1:deployed");

        hosts[1].files.write("values.yaml", "greeting: two");
        agents[1].reload();
        site.await_reason(&hosts[1], "deployed at revision 2");
        for number in [1, 3] {
            until("it to be outdated", || {
                site.lab.site_report(&site.node(number))["outdated"] == json!([site.step])
            });
        }
        drop(agents);
        without_helm(&hosts[0]).bootstrap().says(&["deployed at revision 2"]);
        assert_eq!((&*site.history(), site.greeting()), ("1:superseded 2:deployed", json!("two")));
    }
}

#[test]
fn an_outdated_machine_installs_the_active_generations_chart_even_with_no_table_of_its_own() {
    let site = Site::new(&HELM_4).without_health();
    let [first, second] = [1, 2].map(|number| site.machine(number, "greeting: one"));
    for greeting in ["one", "two", "one", "two"] {
        first.files.write("values.yaml", format!("greeting: {greeting}"));
        first.bootstrap();
        assert_eq!(site.greeting(), greeting);
    }
    second.bootstrap().says(&["outdated"]);
    for host in [&second, &site.lab.host(&site.node(2), QUICK).with_env("PATH", HELM_4.folder())] {
        site.by_hand("uninstall shop");
        host.bootstrap();
        assert_eq!((&*site.history(), site.greeting()), ("1:deployed", json!("two")));
    }
}

#[test]
fn a_step_that_is_renamed_on_one_node_upgrades_its_release_once_and_a_dropped_one_leaves_it() {
    let site = Site::new(&HELM_4).without_health();
    let [old, new] = [1, 2].map(|number| site.machine(number, "greeting: one"));
    let _old_agent = old.serve();
    new.bootstrap();
    for file in ["config.toml", "conf.d/more.toml"] {
        edit(&new, file, &site.step, "helm.renamed");
    }
    new.bootstrap();
    assert_eq!(site.history(), "1:deployed");
    new.files.write("values.yaml", "greeting: two");
    new.run("push").exits(0);
    new.bootstrap();
    old.run("status").exits(0).says(&["helm.renamed", "outdated"]);
    assert_eq!((&*site.history(), site.greeting()), ("1:superseded 2:deployed", json!("two")));

    new.files.write("conf.d/more.toml", "helm.renamed.enabled = false");
    new.bootstrap().says(&[&format!("no step has them any more: release/{}/shop", site.name)]);
    assert_eq!(site.history(), "1:superseded 2:deployed");
}

#[test]
fn a_raised_revision_deploys_the_same_chart_again_once() {
    let site = Site::new(&HELM_4).without_health();
    let hosts = [1, 2].map(|number| site.machine(number, ""));
    let _agent = hosts[0].serve();
    site.configure(&hosts[1], "revision = 1");
    for _ in 0..2 {
        hosts[1].bootstrap();
        assert_eq!(site.history(), "1:superseded 2:deployed");
    }
}

#[test]
fn once_hands_the_release_over_for_good() {
    let site = Site::new(&HELM_4).without_health();
    let host = site.machine(1, "");
    site.configure(&host, "once = true");
    host.bootstrap();
    site.by_hand("uninstall shop");
    host.files.write("values.yaml", "greeting: again");
    without_helm(&host).bootstrap().says(&["deployed once, and left alone"]);

    // With no inventory, it installs only what is missing.
    site.by_hand("install shop CHART --set greeting=theirs");
    site.lab.delete(PAGE);
    without_helm(&host).bootstrap();
    assert_eq!((&*site.history(), site.greeting()), ("1:deployed", json!("theirs")));
}

#[test]
fn a_holder_keeps_its_lease_through_a_long_hook() {
    let site = Site::new(&HELM_4).without_health();
    let hosts = [1, 2].map(|number| site.machine(number, "job: pre-install"));
    let mut holder = hosts[0].start("run");
    site.await_job(&Value::Null);
    let mut other = hosts[1].start("run");
    assert_has(&hosts[1].await_code(&site.step, "release-busy"), &[&site.node(1)]);
    let mut renewals = std::collections::BTreeSet::new();
    until("more renewals than a Lease lasts", || {
        renewals.insert(site.lab.get(&site.lease())["spec"]["renewTime"].to_string());
        renewals.len() > 10
    });
    site.end_job("Complete");
    holder.await_ready();
    other.await_ready();
    assert_eq!(site.history(), "1:deployed");
    until("the Lease to be free", || site.lab.get(&site.lease())["spec"]["holderIdentity"] == "");
}

#[test]
fn helm_is_killed_when_the_lease_is_taken_or_cannot_be_renewed() {
    for is_taken in [true, false] {
        let site = Site::new(&HELM_4);
        let refuses = move |seen: &Seen| !is_taken && seen.body.contains("/spec/renewTime");
        let proxy =
            Proxy::start(&site.lab, move |seen| if refuses(seen) { Fault::Hang } else { Fault::None });
        let host = site.machine(1, "job: pre-install").using(&proxy.kubeconfig);
        let mut agent = host.start("run");
        until("the Lease", || site.lab.exists(&site.lease()));
        let helm = wait_for("helm", || agent.children().pop());
        if is_taken {
            site.await_job(&Value::Null);
            site.lab.patch(&site.lease(), json!({ "spec": { "holderIdentity": "rival_1" } }));
            agent.await_status("the agent on rival holds the Lease");
        }
        until("helm to be killed", || !is_alive(helm));
        assert!(agent.is_running() && !agent.has_been_ready() && !site.history().contains("failed"));
    }
}

#[test]
fn a_version_that_matches_waits_for_the_helm_of_the_one_before() {
    let site = Site::new(&HELM_4).without_health();
    let [first, second] = [1, 2].map(|number| site.machine(number, "greeting: one"));
    first.bootstrap();
    first.files.write("values.yaml", "greeting: two");
    let gate = first.files.path("gate");
    nix::unistd::mkfifo(&gate, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let script = before_each_write(&format!("[ -p {0} ] && read -r _ <{0}; rm -f {0}", gate.display()));
    let first = first.with_script("helm", &script);
    let slow = first.start("run");
    until("its Lease", || site.lab.get(&site.lease())["spec"]["holderIdentity"] != "");
    wait_for("helm", || slow.children().pop());

    site.configure(&second, "revision = 1");
    let mut agent = second.start("run");
    assert_has(&second.await_code(&site.step, "release-busy"), &[&site.node(1)]);
    assert!(!agent.has_been_ready());
    fs::write(gate, "\n").unwrap();
    agent.await_ready();
    assert_eq!((&*site.history(), site.greeting()), ("1:superseded 2:superseded 3:deployed", json!("one")));
}
