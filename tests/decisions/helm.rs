use std::rc::Rc;

use super::*;
use crate::change::WriteOutput;
use crate::graph::{Reason, Step, WriteResult};
use crate::helm::{Chart, Failure, History, Revision, Status};
use crate::manifests::Release;
use crate::program::Program;
use crate::steps::helm::action::Revisions;
use crate::steps::helm::comparison::RevisionContent;
use crate::steps::helm::{Helm, InForce, ObservedRelease};

fn step(keys: &str) -> Helm {
    let config = Config::parse(&format!("[helm.r]\nchart = 'c'\n{keys}"), &Place::named("the test")).unwrap();
    let wanted = crate::helm::Release {
        name: "r".into(),
        namespace: "default".into(),
        chart: chart().into(),
        values: json!({}),
        values_as_yaml: String::new(),
        timeout: Duration::ZERO,
        helm: Program::find("true").unwrap(),
        kubeconfig: None,
    };
    Helm::new(
        "helm.r",
        &config.settings.helm["r"],
        &Release { wanted: wanted.into(), recipe: Default::default() },
        Default::default(),
    )
}

/// Each word is a revision's status. With `!` someone else made it, with `*` it has other values, and with `@` it has
/// not been written to for long.
fn revisions(words: &str) -> Revisions {
    let content = |(word, number): (&str, u64)| {
        let status = word.trim_end_matches(['!', '*', '@']);
        let labels = json!({ "status": status, "version": number.to_string() });
        let mut revision =
            Revision::of(&Object(json!({ "metadata": { "uid": number.to_string(), "labels": labels } })));
        revision.our_chart = (!word.contains('!')).then(|| chart().digest);
        revision.written =
            Some(if word.contains('@') { std::time::UNIX_EPOCH } else { std::time::SystemTime::now() });
        let failure = (status == "failed")
            .then(|| Failure { may_pass: false, ..Failure::interrupted("a hook failed") });
        let changed_keys = if word.contains('*') { "image" } else { "" }.into();
        RevisionContent { revision, title: "c 1.0.0".into(), has_our_outline: true, changed_keys, failure }
    };
    let contents = Vec::from_iter(words.split_whitespace().zip(1..).map(content));
    let history = History::new(contents.iter().map(|content| Rc::new(content.revision.clone())).collect());
    let latest = contents
        .last()
        .filter(|latest| !matches!(latest.revision.status, Status::Pending | Status::Uninstalled))
        .cloned();
    let last_good = contents.iter().find(|content| Some(&content.revision) == history.last_good()).cloned();
    Revisions { history, latest, last_good }
}

fn chart() -> Chart {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("Chart.yaml"), "apiVersion: v2\nname: c\nversion: 1.0.0\n").unwrap();
    Chart::read(folder.path()).unwrap()
}

fn clear(words: &str) -> InForce {
    InForce { revisions: revisions(words), lease: Ok(None), outdated: None }
}

fn held(words: &str, version: &str) -> InForce {
    let lease =
        json!({ "metadata": { "resourceVersion": version }, "spec": { "holderIdentity": "cp-2_token" } });
    InForce { lease: Ok(Some(Object(lease).into())), ..clear(words) }
}

/// `record` is `complete`, `incomplete`, `damaged` or `forbidden`.
fn assess(
    step: &mut Helm,
    record: &str,
    release: Result<ObservedRelease, Reason>,
    context: &Context,
) -> Assessment {
    let stored =
        Record { complete: record == "complete", ever_complete: record == "complete", ..Record::default() };
    let snapshot = snapshot(if record.ends_with("complete") { "stored" } else { record }, &stored);
    step.assess((snapshot, release), context)
}

fn in_force(observed: InForce) -> Result<ObservedRelease, Reason> {
    Ok(ObservedRelease::InForce(observed.into()))
}

#[test]
fn each_history_of_revisions_gives_its_assessment() {
    for (keys, record, history, expected) in [
        ("", "incomplete", "", "write Installed; holds"),
        ("", "complete", "uninstalled", "write Installed; holds"),
        ("", "incomplete", "failed", "write Installed; holds"),
        ("", "complete", "deployed", "holds"),
        ("", "incomplete", "deployed", "write Recorded; holds"),
        // The record notes the adoption.
        ("", "complete", "deployed!", "write Recorded; holds"),
        ("", "incomplete", "deployed*", "write Upgraded; holds"),
        ("", "incomplete", "deployed!*", "write Upgraded; holds"),
        ("", "complete", "superseded deployed!*", "drift; holds"),
        ("once = true", "incomplete", "deployed!*", "write Recorded; drift; holds"),
        ("", "complete", "deployed failed", "write Upgraded; holds"),
        ("", "complete", "deployed failed!*", "write Upgraded; holds"),
        ("", "complete", "deployed!* failed!*", "blocked release-failed"),
        ("", "complete", "deployed pending-upgrade", "write Recovered; holds"),
        ("", "complete", "deployed pending-upgrade!", "waits release-busy"),
        ("", "complete", "deployed pending-upgrade!@", "write Recovered; holds"),
        ("", "complete", "uninstalling", "waits release-busy"),
        ("", "damaged", "", "blocked record-unreadable"),
        ("", "forbidden", "", "defer Installed; delay record-unreadable; holds"),
    ] {
        let assessment = assess(&mut step(keys), record, in_force(clear(history)), &context());
        assert_eq!(outline(&assessment), expected, "{history:?} with a record that is {record}");
    }
}

#[test]
fn helm_runs_only_with_a_free_lease_on_fresh_grounds_and_for_the_version_in_force() {
    let forbidden = || Reason::from(refusal("forbidden"));
    let outdated = |words| InForce { outdated: Some(crate::steps::rendering()), ..clear(words) };
    let standby = |words| Ok(ObservedRelease::Standby(revisions(words).history));
    let rows = [
        ("incomplete", in_force(held("", "1")), "waits release-busy"),
        ("incomplete", in_force(outdated("")), "waits rendering"),
        (
            "incomplete",
            in_force(InForce { lease: Err(forbidden()), ..clear("") }),
            "defer Installed; delay api-forbidden; holds",
        ),
        ("incomplete", in_force(held("deployed", "1")), "delay release-busy; holds"),
        ("incomplete", in_force(outdated("deployed")), "delay rendering; holds"),
        ("complete", Err(forbidden()), "delay api-forbidden; holds"),
        ("complete", Err(refusal("broken").into()), "waits api-error"),
        ("complete", Ok(ObservedRelease::Finished), "holds"),
        ("complete", standby("deployed*"), "holds"),
        ("complete", standby("failed*"), "waits version-superseded"),
        ("incomplete", standby("deployed*"), "waits version-superseded"),
    ];
    for (row, (record, release, expected)) in rows.into_iter().enumerate() {
        assert_eq!(outline(&assess(&mut step(""), record, release, &context())), expected, "row {row}");
    }
}

#[test]
fn a_lease_is_taken_once_it_has_not_been_renewed_for_its_duration() {
    let mut step = step("");
    let start = context();
    let runs = [("1", 0), ("1", 14), ("2", 14), ("2", 28), ("2", 29)].map(|(version, second)| {
        !assess(&mut step, "incomplete", in_force(held("", version)), &later(&start, second))
            .changes
            .is_empty()
    });
    assert_eq!(runs, [false, false, false, false, true]);
}

#[test]
fn pauses_double_up_to_a_limit_and_start_anew_for_another_kind_of_failure() {
    let mut step = step("");
    let mut context = context();
    let pauses = [[true; 8], [false; 8]].concat().into_iter().map(|may_pass| {
        let change = assess(&mut step, "incomplete", in_force(clear("")), &context).changes.remove(0);
        let output = Ok(WriteOutput::from(Failure { may_pass, ..Failure::interrupted("") }));
        step.on_written(WriteResult { change, output, is_skipped: false }, context.now);
        let paused = assess(&mut step, "incomplete", in_force(clear("")), &context);
        assert_eq!(
            outline(&paused),
            if may_pass { "waits release-failed" } else { "blocked release-failed" }
        );
        let pause = (paused.recheck_at.unwrap() - context.now).as_secs();
        context = later(&context, pause);
        pause
    });
    assert_eq!(Vec::from_iter(pauses), [1, 2, 4, 8, 16, 32, 60, 60, 60, 120, 240, 480, 900, 900, 900, 900]);
}

#[test]
fn another_agents_failure_of_this_version_pauses_us_too_unless_we_have_just_started() {
    for (first, then, expected) in [
        ("deployed*", "deployed* failed", "blocked release-failed"),
        ("deployed*", "deployed* failed*", "write Upgraded; holds"),
        ("deployed* failed", "deployed* failed", "write Upgraded; holds"),
    ] {
        let mut step = step("");
        assess(&mut step, "incomplete", in_force(clear(first)), &context());
        assert_eq!(
            outline(&assess(&mut step, "incomplete", in_force(clear(then)), &context())),
            expected,
            "{then}"
        );
    }
}
