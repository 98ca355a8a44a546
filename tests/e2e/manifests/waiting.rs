//! Objects that cannot be applied yet, or ever, beside others that can.

use super::*;

#[test]
fn an_object_that_is_being_deleted_is_awaited_and_then_created() {
    let lab = site();
    lab.create(CONFIGMAPS, with(map("m", "1"), json!({ "metadata": { "finalizers": ["x.test/hold"] } })));
    lab.delete(&map_path("m"));
    let host = machine(&lab, "cp-1", "", &[map("m", "1")]);
    let mut agent = host.start("run");
    agent.await_status("configmap/default/m is being deleted");
    assert!(!agent.has_been_ready());
    lab.patch(&map_path("m"), json!({ "metadata": { "finalizers": null } }));
    agent.await_ready();
    assert_eq!(lab.get(&map_path("m"))["metadata"].get("deletionTimestamp"), None);
}

#[test]
fn objects_go_out_side_by_side_and_only_the_one_that_waits_is_tried_again() {
    let lab = two_node_site(&V1_34);
    let latch = Latch::default();
    let held = latch.clone();
    let proxy = Proxy::start(&lab, move |seen| match seen.is_write() && seen.path.contains("/m-0?") {
        true => Fault::HoldReply(held.clone()),
        false => Fault::None,
    });
    let mut objects = Vec::from_iter((0..200).map(|number| map(&format!("m-{number}"), "1")));
    objects.push(gadget("late", json!({})));
    let host = machine(&lab, "cp-1", "", &objects).using(&proxy.kubeconfig);
    let mut agent = host.start("run");
    until("the others to pass the first", || lab.list(CONFIGMAPS).len() == 200);
    latch.open();
    until("the inventory", || {
        lab.exists(PAGE) && inventory(&lab)["objects"]["/ConfigMap/default/m-0"]["applied"] == true
    });

    let before = proxy.seen().len();
    let is_retry = |seen: &&Seen| seen.path == "/apis/x.test/v1";
    until("four more tries", || proxy.seen()[before..].iter().filter(is_retry).count() >= 4);
    assert!(proxy.seen()[before..].iter().all(|seen| !seen.path.contains("configmaps/")));
    assert!(proxy.most_connections() <= 24, "{}", proxy.most_connections());
    await_reason(&host, "the server has no Gadget in x.test/v1 yet");
    lab.create(DEFINITIONS, gadgets(json!({})));
    agent.await_ready();
    assert_eq!(lab.object_writes().iter().filter(|write| write.contains("configmaps")).count(), 200);
}

#[test]
fn a_version_that_kubernetes_has_dropped_is_named_as_removed() {
    let lab = site();
    for (kind, remedy) in [
        ("PodDisruptionBudget", "move it to policy/v1"),
        ("PodSecurityPolicy", "use a manifest for this release"),
    ] {
        let host =
            machine(&lab, "cp-1", "", &[object("policy/v1beta1", kind, "old", json!({})), map("m", kind)]);
        host.run("run --once")
            .exits(1)
            .says(&[&format!("all.json:1: {kind} in policy/v1beta1 was removed"), remedy]);
        assert_eq!(maps(&lab), format!("m={kind}"));
    }
}

#[test]
fn a_definition_and_its_instance_get_a_new_field_in_one_upgrade() {
    let lab = two_node_site(&V1_34);
    let text = json!({ "type": "string" });
    let host = machine(&lab, "cp-1", "", &[gadgets(json!({ "a": text })), gadget("g", json!({ "a": "1" }))]);
    host.bootstrap();
    carry(&host, "", &[gadgets(json!({ "a": text, "b": text })), gadget("g", json!({ "a": "1", "b": "2" }))]);
    host.run("plan").exits(0).says(&["gadget/default/g", "the server could not check this"]);
    host.bootstrap();
    assert_eq!(lab.get(&format!("{GADGETS}/g"))["spec"]["b"], "2");
}

#[test]
fn a_disabled_step_does_nothing_and_holds_up_none_that_follow_it() {
    let lab = site();
    let host = lab.host(
        "cp-1",
        "untaint.settle = '0s'
         apply.off = { path = 'missing.json', enabled = false }
         nodes.off = { labels = 'off=on', enabled = false }
         wait.off = { resource = 'deployment/missing', enabled = false }
         tolerate.off = { namespace = 'default', daemonset = 'missing', taints = ['a'], enabled = false }
         machinesets = { mirror_taints = true, enabled = false }
         apply.on = { path = 'on.json', after = ['apply.off', 'nodes.off', 'wait.off', 'tolerate.off'] }",
    );
    host.files.write("on.json", map("on", "1").to_string());
    host.bootstrap().says(&["machinesets: disabled"]);
    assert_eq!((&*maps(&lab), lab.matching("off").len()), ("on=1", 0));
}
