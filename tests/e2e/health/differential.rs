//! Our verdicts beside those of `helm --wait`, on the same objects of a real server. No controller runs.

use std::sync::Mutex;

use super::*;
use crate::lab::states::{State, states};

/// Installs the object as a release of its own, and gives it its status.
fn stage(lab: &Lab, name: &str, state: &State) -> Host {
    let metadata = json!({ "name": name, "generation": null, "labels": { "staged": "yes" } });
    let host = lab.host("cp-1", "");
    write_chart(&host, &[with(state.object.clone(), json!({ "metadata": metadata, "status": null }))]);
    let installed = helm(lab, &host, &["install", name]);
    assert!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));
    if state.object["status"].as_object().is_some_and(|status| !status.is_empty()) {
        let version = state.object["apiVersion"].as_str().unwrap();
        let root = if version == "v1" { "api" } else { "apis" };
        let path = format!("/{root}/{version}/namespaces/default/{}s/{name}/status", kind_of(state));
        lab.patch(&path, json!({ "status": state.object["status"] }));
    }
    host
}

fn kind_of(state: &State) -> String {
    state.object["kind"].as_str().unwrap().to_lowercase()
}

fn helm(lab: &Lab, host: &Host, args: &[&str]) -> std::process::Output {
    lab.as_admin(HELM_4.program()).args(args).arg(host.files.path("chart")).output().unwrap()
}

/// The status that kstatus gives it. A wait that runs out before Helm has read the object is made again.
fn helms_verdict(lab: &Lab, host: &Host, name: &str, flags: &[&str]) -> &'static str {
    let mut seconds = 1..;
    wait_for("Helm's verdict", || {
        let timeout = format!("--timeout={}s", seconds.next()?);
        let output = helm(lab, host, &[&["upgrade", "--wait", &timeout], flags, &[name]].concat());
        let said = String::from_utf8_lossy(&output.stderr);
        let status =
            ["InProgress", "Failed"].into_iter().find(|status| said.contains(&format!("status: {status}")));
        status.or(output.status.success().then_some("Current"))
    })
}

#[test]
#[ignore = "runs Helm over a hundred times: make test-extra"]
fn our_verdicts_are_those_of_helms_wait_apart_from_the_listed_differences() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let mut definition = crd("x.test", "v1", "Gadget", "Namespaced");
    definition["spec"]["versions"][0]["subresources"] = json!({ "status": {} });
    lab.create(DEFINITIONS, definition);
    until("the definition", || lab.exists("/apis/x.test/v1/gadgets"));

    let staged = Vec::from_iter(states().into_iter().filter(|state| state.can_be_staged).zip(0..));
    let queue = Mutex::new(staged.iter());
    let compare = || {
        while let Some((state, number)) = { queue.lock().unwrap().next() } {
            let name = format!("s{number}");
            let host = stage(&lab, &name, state);
            assert_eq!(helms_verdict(&lab, &host, &name, &[]), state.kstatus, "{}", state.object);
            if state.object["kind"] == "Job" {
                let is_done = helms_verdict(&lab, &host, &name, &["--wait-for-jobs"]) == "Current";
                assert_eq!(is_done, state.ours == "healthy", "{}", state.object);
            }
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(compare))));

    // Each object has this patch already, so the plan shows the verdict of the patch's companion.
    let table = |(state, number): &(State, u32)| {
        format!(
            "[patch.s{number}]\nresource = '{}/s{number}'\npatch.metadata.labels.staged = 'yes'\n",
            kind_of(state)
        )
    };
    let plan = lab
        .host("cp-1", &format!("{QUICK}{}", String::from_iter(staged.iter().map(table))))
        .run("plan --json")
        .json();
    for (state, number) in &staged {
        let companion = plan["steps"]
            .as_array()
            .unwrap()
            .iter()
            .find(|step| step["name"] == format!("health.patch.s{number}"));
        let expected = match state.ours {
            "healthy" => "satisfied",
            "failed" => "blocked",
            _ => "waiting",
        };
        assert_eq!(companion.unwrap()["state"], expected, "{companion:?} for {}", state.object);
    }
    let differences = staged.iter().filter(|(state, _)| state.difference.is_some()).count();
    println!("{} states, of which {differences} differ as listed", staged.len());
    assert!(staged.len() - differences >= 30);
}
