//! `[nodes.NAME]`.

use crate::configuration::assert_refused;
use crate::lab::*;

#[test]
fn rules_reach_this_node_named_nodes_and_nodes_that_join_later() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked old=x old:PreferNoSchedule", "w1 pool=gpu", "w2"]);
    let rules = "
        [nodes.own]
        labels = { armada = 'enabled' }
        remove_labels = ['old-']
        remove_taints = ['old']
        [nodes.named]
        names = ['w2', 'w3']
        labels = { 'x.io/Rack' = 'A' }
        [nodes.gpu]
        selector = 'pool=gpu'
        taints = ['gpu=true:NoSchedule']";
    let host = lab.host("cp-1", &format!("{QUICK}{rules}"));
    host.run("plan").exits(0).says(&["nodes.gpu", "+ taint gpu=true:NoSchedule", "- label old=x"]);
    let _agent = host.serve();
    host.run("status").exits(0).says(&["nodes.named", "not joined yet: w3"]);
    assert_eq!((lab.matching("armada=enabled,!old"), lab.taints("cp-1")), (vec!["cp-1".into()], vec![]));
    assert_eq!(lab.taints("w1"), ["gpu=true:NoSchedule"]);
    // w1 is a worker, but infra judges it with the taint that it is about to get.
    assert_eq!(lab.matching(INFRA), ["cp-1", "w2"]);

    lab.add_node("w3 pool=gpu");
    until("the rules", || lab.matching("x.io/Rack=A") == ["w2", "w3"] && lab.taints("w3").len() == 1);
    lab.label("cp-1", "armada", None);
    until("the repair", || lab.matching("armada") == ["cp-1"]);
    lab.label("w1", "pool", None);
    until("the taint to go with the match", || lab.taints("w1").is_empty());
}

#[test]
fn only_what_this_agent_added_is_taken_back() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "cp-2 marked", "w theirs=1 theirs:PreferNoSchedule"]);
    let config = |rule: &str| format!("untaint.settle = '0s'\ninfra.enabled = false\n{rule}");
    let keys = || lab.labels("w").into_keys().filter(|key| !key.contains('/')).collect::<Vec<_>>();
    let host = lab.host(
        "cp-1",
        &config(
            "[nodes.a]\nnames = ['w']\nlabels = 'theirs=1,kept=1,dropped=1,changed=1'
             taints = ['theirs:PreferNoSchedule', 'ours:NoSchedule']",
        ),
    );
    host.bootstrap();
    lab.host("cp-2", &config("[nodes.a]\nnames = ['w']\nlabels = 'other=1'")).bootstrap();
    assert_eq!(keys(), ["changed", "dropped", "kept", "other", "theirs"]);
    lab.label("w", "changed", Some("by-hand"));

    host.configure(config("[nodes.renamed]\nnames = ['w']\nlabels = 'kept=1'"));
    host.run("plan")
        .exits(0)
        .says(&["- label dropped=1", "- taint ours:NoSchedule"])
        .never_says("- label kept");
    host.bootstrap();
    assert_eq!(keys(), ["changed", "kept", "other", "theirs"]);
    assert_eq!(lab.taints("w"), ["theirs:PreferNoSchedule"]);

    host.configure(config(""));
    host.bootstrap();
    assert_eq!(keys(), ["changed", "other", "theirs"]);
}

#[test]
fn a_rule_gives_the_infra_label_only_to_schedulable_nodes() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "w1 cordoned", "w2"]);
    let rules = format!(
        "untaint.settle = '0s'\ninfra.enabled = false
         nodes.sly = {{ names = ['w1', 'w2'], labels = '{INFRA}=,plain=1' }}
         nodes.taint = {{ names = ['w2'], taints = ['a:NoSchedule'] }}"
    );
    let host = lab.host("cp-1", &rules);
    let _agent = host.serve();
    host.run("status").says(&["infra labels wait until schedulable: w1, w2"]);
    assert_eq!((lab.matching("plain").len(), lab.matching(INFRA).len()), (2, 0));
    lab.cordon("w1", false);
    until("the label", || lab.matching(INFRA) == ["w1"]);
}

#[test]
fn selectors_that_meet_on_a_node_and_disagree_block_both_rules() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "w a= b="]);
    let rules =
        "nodes.a = { selector = 'a', labels = 'tier=1' }\nnodes.b = { selector = 'b', labels = 'tier=2' }";
    let finished = lab.host("cp-1", &format!("{rules}\n{QUICK}")).run("run --once");
    finished.exits(1).says(&["nodes.a and nodes.b both cover w and disagree about the label tier=1"]);
    assert!(lab.matching("tier").is_empty());
}

#[test]
fn contradictions_and_incomplete_tables_are_refused() {
    assert_refused(&[
        ("[nodes.a]\nlabels = 'x=1'\n[nodes.b]\nlabels = 'x=2'", 1, "which nodes.b removes or sets"),
        ("[nodes.a]\ntaints = ['x:NoSchedule']\nremove_taints = ['x']", 1, "sets the taint x:NoSchedule"),
        (&format!("\n[nodes.a]\ntaints = ['{MASTER}:NoSchedule']"), 2, "which untaint removes"),
        (&format!("[nodes.a]\nremove_labels = ['{INFRA}']"), 1, "which infra sets"),
        ("[nodes.a]\nselector = '!x'\nlabels = 'x=1'", 1, "its own selector"),
        ("[nodes.a]\nnames = ['a']\nselector = 'b'", 1, "both names and selector"),
        ("[nodes.a]\nnames = []", 1, "empty names"),
        ("[nodes.a]\ntaints = ['x']", 2, "add an effect"),
        ("[nodes]\nlabels = 'a=b'", 2, "[nodes.NAME]"),
        ("[nodes.'a b']", 1, "bad step name"),
        ("[nodes.a]\nafter = ['nodes.c']", 2, "which is no step"),
        ("[nodes.a]\nafter = ['nodes.b']\n[nodes.b]\nafter = ['nodes.a']", 2, "cycle: nodes.a, nodes.b"),
        ("[nodes.a]\nafter = ['ready']", 2, "cycle: nodes.a, ready"),
        ("[apply.a]\nforce = true", 1, "needs a path"),
        ("[apply.a]\npath = 'absent.yaml'", 2, "absent.yaml: No such file"),
        ("[tolerate.a]\nnamespace = 'x'", 1, "needs a daemonset"),
        ("[wait.a]\nresource = 'pods'", 1, "a name in its resource or a selector"),
        ("[wait.a]\nresource = 'pod/x'", 1, "needs a condition"),
        ("[wait.a]\nresource = 'pod/x'\ncondition = 'delete me'", 3, "bad condition"),
        ("[wait.a]\nresource = 'pod/x'\ncondition = 'delete'", 3, "--for=delete is no condition"),
    ]);
}
