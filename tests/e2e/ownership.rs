//! Taking back what we added, without harm to what others set or still want.

use serde_json::json;

use crate::lab::*;

const BASE: &str = "untaint.settle = '0s'\ninfra.enabled = false\n";
const AGENTS: [&str; 3] = ["cp-1", "cp-2", "cp-3"];

#[test]
fn a_label_and_a_taint_that_a_rule_overwrote_are_back_when_it_goes() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "w pool=db pool=db:NoSchedule"]);
    let rule = |name: &str, value: &str| {
        format!(
            "{BASE}[nodes.{name}]\nnames = ['w']\nlabels = 'pool={value}'\ntaints = ['pool={value}:NoSchedule']"
        )
    };
    for (config, value) in
        [(rule("a", "gpu"), "gpu"), (rule("b", "gpu"), "gpu"), (rule("b", "tpu"), "tpu"), (BASE.into(), "db")]
    {
        lab.host("cp-1", &config).bootstrap();
        assert_eq!(lab.matching(&format!("pool={value}")), ["w"], "{config}");
        assert_eq!(lab.taints("w"), [format!("pool={value}:NoSchedule")]);
    }
    assert_eq!(lab.node("w")["metadata"].get("annotations"), None);
}

#[test]
fn a_label_that_infra_overwrote_is_put_back() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "w1 region=east", "w2"]);
    for name in ["w1", "w2"] {
        lab.host("cp-1", &format!("{QUICK}[infra]\nlabels = 'region=infra'\nnames = ['{name}']")).bootstrap();
        assert_eq!(lab.matching("region=infra"), [name]);
    }
    assert_eq!(lab.matching("region=east"), ["w1"]);
}

#[test]
fn a_record_of_overwritten_values_that_cannot_be_read_is_left_alone() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "w pool=db"]);
    lab.annotate("w", "nodestrap/replaced", Some(r#"{"version":2}"#));
    let mut agent =
        lab.host("cp-1", &format!("{BASE}nodes.a = {{ names = ['w'], labels = 'pool=gpu' }}")).start("run");
    agent.await_status("the annotation nodestrap/replaced on w is damaged or from a later release");
    assert_eq!(lab.matching("pool=db"), ["w"]);
}

/// Three services go from one configuration to another, one at a time. `after_each` gets how many have.
fn roll(lab: &Lab, claimed: &str, from: &str, to: &str, after_each: impl Fn(usize)) {
    let hosts = AGENTS.map(|name| lab.host(name, &format!("{BASE}{from}")));
    let mut agents = hosts.each_ref().map(Host::serve);
    let annotation = || lab.get(claimed)["metadata"]["annotations"]["nodestrap/owned"].to_string();
    until("the three claims", || AGENTS.iter().all(|name| annotation().contains(name)));
    for (at, (host, agent)) in hosts.iter().zip(&mut agents).enumerate() {
        host.configure(format!("{BASE}{to}"));
        agent.reload();
        agent.await_ready();
        after_each(at + 1);
    }
}

fn tolerate(taints: &str) -> String {
    format!("[tolerate.x]\nnamespace = 'kube-system'\ndaemonset = 'x'\n{taints}")
}

fn with_three_agents_and_a_daemonset() -> Loan {
    let lab = Lab::borrow();
    AGENTS.iter().for_each(|name| lab.add_node(&format!("{name} marked")));
    lab.create(DAEMONSETS, workload("DaemonSet", "x", json!({})));
    lab
}

#[test]
fn an_edit_of_tolerations_rolled_over_three_agents_restarts_the_pods_twice_at_most() {
    let (a, b) = ("taints = ['a']", "taints = ['b']");
    for (from, to, left) in [(a, b, Some("b")), ("", b, Some("b")), (a, "", None)] {
        let lab = with_three_agents_and_a_daemonset();
        roll(&lab, &format!("{DAEMONSETS}/x"), &tolerate(from), &tolerate(to), |_| {});
        let generation = lab.get(&format!("{DAEMONSETS}/x"))["metadata"]["generation"].as_u64().unwrap();
        // Its creation and the first toleration are generations 1 and 2.
        assert!(generation - 2 <= 2, "{} restarts from {from:?} to {to:?}", generation - 2);
        let tolerations = lab.tolerations("x");
        let keys: Vec<_> =
            tolerations.as_array().unwrap().iter().map(|toleration| toleration["key"].as_str()).collect();
        assert_eq!(keys, [left]);
    }
}

#[test]
fn a_rules_label_stays_until_the_last_agent_has_dropped_it() {
    let lab = with_three_agents_and_a_daemonset();
    lab.add_node("w");
    let rule = |labels: &str| format!("nodes.a = {{ names = ['w'], labels = '{labels}' }}");
    roll(&lab, &format!("{NODES}/w"), &rule("old="), &rule("new="), |rolled| {
        assert_eq!(lab.labels("w").contains_key("old"), rolled < 3)
    });
    let events = lab.list(EVENTS);
    assert!(events.iter().filter(|event| event.to_string().contains("removed label old")).count() <= 1);
}

fn with_two_agents_that_want_the_same() -> Loan {
    let lab = with_three_agents_and_a_daemonset();
    lab.add_node("w");
    let config =
        format!("{BASE}nodes.a = {{ names = ['w'], labels = 'old=' }}\n{}", tolerate("taints = ['a']"));
    for agent in ["cp-1", "cp-2"] {
        lab.host(agent, &config).bootstrap();
    }
    lab
}

#[test]
fn an_agent_whose_node_is_gone_wants_nothing() {
    let lab = with_two_agents_that_want_the_same();
    lab.delete(&format!("{NODES}/cp-2"));
    lab.host("cp-1", &format!("{BASE}{}", tolerate("taints = ['b']"))).bootstrap();
    assert_eq!(lab.matching("old"), [""; 0]);
    assert_eq!(lab.tolerations("x"), json!([{ "key": "b", "operator": "Exists" }]));
}

#[test]
fn what_stays_for_another_agent_is_named_with_that_agent() {
    let lab = with_two_agents_that_want_the_same();
    let host = lab.host("cp-1", &format!("{BASE}{}", tolerate("taints = ['b']")));
    let notes = ["old= stays, because cp-2 still wants it", "a stays, because cp-2 still wants it"];
    host.run("plan").exits(0).says(&notes);
    host.bootstrap().says(&notes);
}

#[test]
fn a_claim_that_outlived_its_toleration_does_not_bring_it_back() {
    let lab = with_three_agents_and_a_daemonset();
    lab.host("cp-2", &format!("{BASE}{}", tolerate(""))).bootstrap();
    lab.patch(
        &format!("{DAEMONSETS}/x"),
        json!({ "spec": { "template": { "spec": { "tolerations": null } } } }),
    );
    for (version, taints) in [(1, "taints = ['a']"), (2, "taints = ['b']")] {
        lab.host("cp-1", &format!("version = '{version}'\n{BASE}{}", tolerate(taints))).bootstrap();
    }
    assert_eq!(lab.tolerations("x"), json!([{ "key": "b", "operator": "Exists" }]));
}

#[test]
fn ready_does_not_wait_for_a_claim_on_what_is_there_already() {
    let lab = with_three_agents_and_a_daemonset();
    lab.add_node("w");
    let config = format!("{BASE}nodes.a = {{ names = ['w'], labels = 'a=' }}");
    lab.host("cp-1", &config).bootstrap();
    let proxy =
        Proxy::start(
            &lab,
            |seen| if seen.path.contains("/nodes/w?") { Fault::Status(422) } else { Fault::None },
        );
    lab.host("cp-2", &config).using(&proxy.kubeconfig).bootstrap().says(&["claims: blocked"]);
}
