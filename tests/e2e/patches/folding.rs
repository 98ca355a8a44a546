//! A patch of an object that we apply.

use serde_json::json;

use super::*;

pub fn applying(lab: &Lab, config: &str, keys: &str, object: &Value) -> Host {
    let host = lab.host("cp-1", &format!("{config}[apply.all]\npath = 'all.json'\n{keys}"));
    host.files.write("all.json", object.to_string());
    host
}

#[test]
fn an_object_with_a_folded_patch_is_created_in_one_write_as_kubectl_patch_would_leave_it() {
    let (lab, (object, patches)) = (site().without_health(), strategic_cases());
    for patch in patches {
        let expected = patched_by_kubectl(&lab, &object, &patch);
        lab.clear_audit();
        let host = applying(&lab, &config("deployments.apps/lists", &patch, ""), "", &object);
        host.bootstrap().says(&["patch.it: it is part of the manifest in apply.all"]);
        assert_eq!(lab.get(&format!("{DEPLOYMENTS}/lists"))["spec"], expected, "{patch}");
        host.bootstrap().never_says("drift");
        assert_eq!(lab.object_writes().len(), 1, "{patch}");
    }
}

#[test]
fn a_folded_patch_restarts_only_when_an_apply_changes_one_of_its_fields() {
    let lab = site().without_health();
    lab.delete(IT);
    let run = |patched: &str, other: &str| {
        let mut object = configmap("it");
        object["data"]["other"] = other.into();
        let host = applying(&lab, &setting(patched, "restart = ['deploy/web']"), "", &object);
        host.bootstrap();
        host.run("plan --exit-code").exits(0);
        assert_eq!(lab.get(IT)["data"], json!({ "a": patched, "other": other }));
        lab.generation(WEB) - 1
    };
    assert_eq!(
        [run("v1", "x"), run("v1", "y"), run("v2", "y"), run("v2", "y"), run("v3", "z")],
        [0, 0, 1, 1, 2]
    );
}

#[test]
fn after_a_step_with_once_it_stands_by_itself() {
    let lab = site();
    let _agent = applying(&lab, &setting("ours", ""), "once = true", &configmap("it")).serve();
    assert_eq!(value(&lab), "ours");
    revert(&lab);
    until("the repair", || value(&lab) == "ours");
}

#[test]
fn a_name_that_only_the_server_can_match_blocks_with_the_one_to_write() {
    let lab = site();
    let quota = json!({ "apiVersion": "v1", "kind": "ResourceQuota", "metadata": { "name": "it" } });
    let host = applying(
        &lab,
        &config("quota/it", &json!({ "metadata": { "labels": { "a": "b" } } }), ""),
        "",
        &quota,
    );
    host.run("run --once").exits(1).says(&["write resource = \"resourcequota/it\""]);
    lab.delete("/api/v1/namespaces/default/resourcequotas/it");
}
