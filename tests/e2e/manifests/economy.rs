//! Requests that are spared, and those that must not be.

use std::collections::BTreeSet;
use std::time::Duration;

use super::*;

/// Three steps with two ConfigMaps each, all in place.
fn installed(lab: &Lab) -> Host {
    let steps = ["a", "b", "c"];
    let host = lab
        .host("cp-1", &(steps.map(|step| format!("apply.{step}.path = '{step}.json'\n")).concat() + QUICK));
    for step in steps {
        host.files.write(
            &format!("{step}.json"),
            [1, 2].map(|at| map(&format!("{step}{at}"), "v").to_string()).concat(),
        );
    }
    host.bootstrap();
    host
}

fn lists_maps(seen: &Seen) -> bool {
    seen.path.starts_with(&format!("{CONFIGMAPS}?")) && !seen.is_watch()
}

#[test]
fn steps_that_ask_for_the_same_types_together_share_the_answer() {
    let lab = site();
    let proxy = Proxy::start(&lab, |_| Fault::None);
    installed(&lab).using(&proxy.kubeconfig).bootstrap();
    let paths = Vec::from_iter(proxy.seen().into_iter().map(|seen| seen.path));
    assert_eq!(paths.iter().filter(|path| *path == "/api/v1").count(), 1, "{paths:?}");
}

#[test]
fn a_run_that_finds_all_in_place_lists_once() {
    let lab = site();
    let proxy = Proxy::start(&lab, |_| Fault::None);
    let host = installed(&lab).using(&proxy.kubeconfig);
    let lists = || proxy.seen().iter().filter(|seen| lists_maps(seen)).count();
    // On a busy machine the list may grow old before the run ends.
    until("a run with one list", || {
        let before = lists();
        host.bootstrap();
        lists() == before + 1
    });
}

#[test]
fn a_list_that_has_grown_old_is_not_believed_for_ready() {
    let lab = site();
    let host = installed(&lab);
    host.files.write(
        "conf.d/slow.toml",
        "wait.slow = { resource = 'namespace/default', exists = true, after = ['apply.a'] }",
    );
    let dawdle = |api: &Api| {
        api.delete(&map_path("a1"));
        // A slow server, and no wait of the test's.
        std::thread::sleep(Duration::from_millis(1100));
        Fault::None
    };
    let proxy = Proxy::once(&lab, |seen| seen.path == "/apis", dawdle);
    host.using(&proxy.kubeconfig).bootstrap().says(&["configmap/default/a1: created again"]);
}

#[test]
fn after_a_write_everything_is_listed_again_for_ready() {
    let lab = site();
    let host = installed(&lab);
    lab.delete(&map_path("c1"));
    let strike = |api: &Api| {
        api.delete(&map_path("a1"));
        Fault::None
    };
    let proxy = Proxy::once(&lab, |seen| seen.is_write() && seen.path.contains("/c1"), strike);
    host.using(&proxy.kubeconfig).bootstrap().says(&["c1: created again", "a1: created again"]);
    assert!(proxy.seen().iter().filter(|seen| lists_maps(seen)).count() > 1);
}

#[test]
fn changes_that_pile_up_share_an_event_and_none_is_left_out() {
    let (lab, latch) = (site(), Latch::default());
    let held = latch.clone();
    let proxy = Proxy::once(&lab, |seen| seen.path == EVENTS, move |_| Fault::HoldReply(held.clone()));
    let maps = Vec::from_iter((0..60).map(|at| map(&format!("m{at}"), "v")));
    let _agent = machine(&lab, "cp-1", "", &maps).using(&proxy.kubeconfig).serve();
    latch.open();
    let messages = wait_for("the last Event", || {
        let events = lab.list(EVENTS);
        let applied = events.iter().filter(|event| event["reason"] == "Applied");
        let messages = Vec::from_iter(applied.map(|event| event["message"].as_str().unwrap().to_owned()));
        let told = BTreeSet::from_iter(messages.iter().flat_map(|message| message.split("; ")));
        (0..60)
            .all(|at| told.contains(&*format!("{STEP}: configmap/default/m{at}: created")))
            .then(|| messages.clone())
    });
    assert!(messages.len() < 12 && messages.iter().all(|message| message.len() <= 1000), "{messages:?}");
}
