//! `restart`: once for each time that the patch changed something and held.

use serde_json::json;

use super::*;

const RESTART: &str = "restart = ['deployment/web', 'ds/missing']";

fn is_due(lab: &Lab) -> bool {
    lab.get(IT)["metadata"]["annotations"]["nodestrap/restart.it"].is_string()
}

#[test]
fn kubeadms_own_rewrite_is_patched_again_and_rolls_kube_proxy_once_more() {
    let lab = Lab::borrow().without_health();
    lab.add_node("cp-1 marked");
    lab.kubeadm("addon kube-proxy", "10.50.0.0/16");
    let more = "namespace = 'kube-system'\nrestart = ['daemonset/kube-proxy']";
    let host =
        lab.host("cp-1", &config("cm/kube-proxy", &json!({ "data": { "config.conf": "mode: ipvs" } }), more));
    let mut agent = host.serve();
    let state = || {
        let settings =
            lab.get("/api/v1/namespaces/kube-system/configmaps/kube-proxy")["data"]["config.conf"].take();
        (
            settings,
            lab.get(&format!("{DAEMONSETS}/kube-proxy"))["spec"]["template"]["metadata"]["annotations"]
                .take(),
        )
    };
    let first = state();
    assert!(first.0 == "mode: ipvs" && first.1.is_object());

    lab.clear_audit();
    lab.kubeadm("addon kube-proxy", "10.50.0.0/16");
    agent.await_status("must stay in place for");
    agent.await_ready();
    let second = state();
    assert!(second.0 == "mode: ipvs" && second.1.is_object() && second.1 != first.1);
    assert_eq!(lab.object_writes().iter().filter(|write| write.contains("/daemonsets/")).count(), 1);
}

#[test]
fn a_patch_that_changes_nothing_restarts_nothing() {
    let lab = site().without_health();
    lab.host("cp-1", &setting("b", RESTART)).bootstrap();
    assert_eq!(lab.object_writes(), [""; 0]);
}

#[test]
fn agents_that_start_together_roll_once() {
    let lab = site().without_health();
    let agents = ["cp-1", "cp-2"].map(|node| lab.host(node, &setting("ours", RESTART)).start("run --once"));
    let logs = String::from_iter(agents.map(|mut agent| agent.finish().exits(0).stderr));
    assert_has(&logs, &["deployment/default/web: restarted", "daemonset/default/missing does not exist"]);
    assert_eq!((value(&lab), lab.generation(WEB), is_due(&lab)), (json!("ours"), 2, false));
}

#[test]
fn a_kill_at_any_write_ends_in_one_roll_by_whichever_agent_comes_next() {
    let lab = site().without_health();
    // The patch, the roll and the end of the restart, each of which lands or does not.
    for (round, (nth, lands)) in (1..=3).flat_map(|nth| [(nth, false), (nth, true)]).enumerate() {
        let (latch, count) = (Latch::default(), std::sync::atomic::AtomicUsize::new(0));
        let is_ours =
            |seen: &Seen| seen.is_write() && (seen.path.starts_with(IT) || seen.path.starts_with(WEB));
        let fault = if lands { Fault::HoldReply(latch.clone()) } else { Fault::Hang };
        let proxy = Proxy::start(&lab, move |seen| {
            match is_ours(seen) && count.fetch_add(1, std::sync::atomic::Ordering::SeqCst) + 1 == nth {
                true => fault.clone(),
                false => Fault::None,
            }
        });
        let config = setting(&format!("v{round}"), RESTART);
        let agent = lab.host("cp-1", &config).using(&proxy.kubeconfig).start("run");
        until("the write", || proxy.seen().iter().filter(|seen| is_ours(seen)).count() == nth);
        if lands {
            latch.await_reached();
        }
        drop(agent);
        latch.open();
        lab.host(["cp-1", "cp-2"][round / 3], &config).bootstrap();
        assert_eq!(
            (lab.generation(WEB), is_due(&lab)),
            (round as u64 + 2, false),
            "write {nth}, landing: {lands}"
        );
    }
}

#[test]
fn a_fight_is_bounded_names_the_rival_and_restarts_nothing() {
    let lab = site();
    let rival = lab.api.clone();
    // The rival is back before our next request, however slow this machine is.
    let proxy = Proxy::start(&lab, move |_| {
        if rival.get(IT)["data"]["a"] != "b" {
            revert(&rival);
        }
        Fault::None
    });
    let host = lab.host("cp-1", &setting("ours", RESTART)).using(&proxy.kubeconfig);
    host.run("run --once")
        .exits(1)
        .says(&["the patch on configmap/default/it was undone 3 times", "written by operator"]);
    assert_eq!((lab.object_writes().len(), lab.generation(WEB)), (3, 1));
}

#[test]
fn a_404_from_a_proxy_does_not_skip_the_restart() {
    let lab = site().without_health();
    let is_read = |seen: &Seen| seen.method == "GET" && seen.path == WEB;
    let has_rolled = std::sync::atomic::AtomicBool::new(false);
    let proxy = Proxy::start(&lab, move |seen| {
        let is_roll = seen.is_write() && seen.path.starts_with(WEB);
        let is_over = has_rolled.fetch_or(is_roll, std::sync::atomic::Ordering::SeqCst);
        if is_read(seen) && !is_over { Fault::Refusal(404, "no such page".into()) } else { Fault::None }
    });
    lab.host("cp-1", &setting("ours", RESTART)).using(&proxy.kubeconfig).bootstrap();
    assert_eq!((value(&lab), lab.generation(WEB), is_due(&lab)), (json!("ours"), 2, false));
}
