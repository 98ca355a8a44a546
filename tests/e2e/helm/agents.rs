//! Several agents, and one release.

use super::*;

#[test]
fn three_agents_make_one_revision_and_a_change_on_one_makes_one_more() {
    for helm in [&HELM_3, &HELM_4] {
        let site = Site::new(helm);
        let hosts = [1, 2, 3].map(|number| site.machine(number, "greeting: one"));
        let mut agents = hosts.each_ref().map(|host| host.start("run"));
        agents.iter_mut().for_each(|agent| drop(agent.await_ready()));
        assert_eq!(site.history(), "1:deployed");

        hosts[1].files.write("values.yaml", "greeting: two");
        agents[1].reload();
        site.await_reason(&hosts[1], "deployed at revision 2");
        let standing = format!("stands down, as the version of {} is in force", site.node(2));
        for host in [&hosts[0], &hosts[2]] {
            until("it to stand down", || host.step(&site.step)["reason"] == *standing);
        }
        drop(agents);
        without_helm(&hosts[0]).bootstrap().says(&[&standing]);
        assert_eq!((&*site.history(), site.greeting()), ("1:superseded 2:deployed", json!("two")));
    }
}

#[test]
fn an_old_version_returns_only_as_a_rollback_or_with_a_higher_revision() {
    let site = Site::new(&HELM_4);
    let [first, second] = [1, 2].map(|number| site.machine(number, "greeting: one"));
    for greeting in ["one", "two", "one", "two"] {
        first.files.write("values.yaml", format!("greeting: {greeting}"));
        first.bootstrap();
        assert_eq!(site.greeting(), greeting);
    }
    second.bootstrap().says(&["stands down"]);

    site.by_hand("uninstall shop");
    let agent = second.start("run");
    assert_has(
        &second.await_code(&site.step, "version-superseded"),
        &["it lacks a deployed release", "revision = 1"],
    );
    drop(agent);

    site.configure(&second, "revision = 1");
    second.bootstrap();
    first.bootstrap().says(&["stands down", "at revision 1"]);
    assert_eq!((&*site.history(), site.greeting()), ("1:deployed", json!("one")));
}

#[test]
fn once_hands_the_release_over_for_good() {
    let site = Site::new(&HELM_4);
    let host = site.machine(1, "");
    site.configure(&host, "once = true");
    host.bootstrap();
    site.by_hand("uninstall shop");
    host.files.write("values.yaml", "greeting: again");
    without_helm(&host).bootstrap().says(&["deployed once by", "left alone"]);

    // With no record, it installs only what is missing.
    site.by_hand("install shop CHART --set greeting=theirs");
    site.lab.delete(&format!("{RECORDS}/nodestrap.{}", site.step));
    without_helm(&host).bootstrap();
    assert_eq!((&*site.history(), site.greeting()), ("1:deployed", json!("theirs")));
}

#[test]
fn a_holder_keeps_its_lease_through_a_long_hook() {
    let site = Site::new(&HELM_4);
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
        let proxy = Proxy::start(site.lab, move |seen| if refuses(seen) { Fault::Hang } else { Fault::None });
        let host = site.machine(1, "job: pre-install").using(&proxy.kubeconfig);
        let mut agent = host.start("run");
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
    let site = Site::new(&HELM_4);
    let [first, second] = [1, 2].map(|number| site.machine(number, "greeting: one"));
    first.bootstrap();
    first.files.write("values.yaml", "greeting: two");
    let gate = first.files.path("gate");
    nix::unistd::mkfifo(&gate, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let script = format!("read -r _ <{}; exec {} \"$@\"", gate.display(), HELM_4.program().display());
    let first = first.with_script("helm", &script);
    let slow = first.start("run");
    wait_for("helm", || slow.children().pop());

    site.configure(&second, "revision = 1");
    let mut agent = second.start("run");
    assert_has(&second.await_code(&site.step, "release-busy"), &[&site.node(1)]);
    assert!(!agent.has_been_ready());
    fs::write(gate, "\n").unwrap();
    agent.await_ready();
    assert_eq!((&*site.history(), site.greeting()), ("1:superseded 2:superseded 3:deployed", json!("one")));
}
