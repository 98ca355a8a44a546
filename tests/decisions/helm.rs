use std::rc::Rc;

use super::*;
use crate::change::WriteOutput;
use crate::graph::{Reason, Step, WriteResult};
use crate::helm::{Chart, Failure, History, NO_PATCHES, Revision, Status};
use crate::manifests::{ChartObjects, Release};
use crate::steps::helm::action::Revisions;
use crate::steps::helm::comparison::RevisionContent;
use crate::steps::helm::deployment::DeployPlan;
use crate::steps::helm::keeper::ReleaseKeeper as Helm;
use crate::steps::helm::observe::{Observed, ObservedRelease};
use crate::steps::inventory::Snapshot;

fn step(keys: &str) -> Helm {
    let config = Config::parse(&format!("[helm.r]\nchart = 'c'\n{keys}"), &Place::named("the test")).unwrap();
    let table = crate::config::Helm { release: "r".parse().ok(), ..config.settings.helm["r"].clone() };
    Helm::new("helm.r", &table, &release(), Release::target(&table, None), &load("", &[]).1)
}

fn release() -> Release {
    Release {
        chart: chart().into(),
        values: json!({}),
        values_as_yaml: String::new(),
        first_documents: None,
        is_confidential: false,
        recipe: Default::default(),
    }
}

/// Each word is a revision's status. With `!` someone else made it, with `*` it has other values, with `^` a newer chart, and with `@` it has
/// not been written to for long.
fn revisions(words: &str) -> Revisions {
    let content = |(word, number): (&str, u64)| {
        let status = word.trim_end_matches(['!', '*', '@', '^']);
        let labels = json!({ "status": status, "version": number.to_string() });
        let mut revision =
            Revision::of(&Object(json!({ "metadata": { "uid": number.to_string(), "labels": labels } })));
        revision.our_chart = (!word.contains('!')).then(|| chart().digest);
        revision.written =
            Some(if word.contains('@') { std::time::UNIX_EPOCH } else { std::time::SystemTime::now() });
        let failure = (status == "failed")
            .then(|| Failure { may_pass: false, ..Failure::interrupted("a hook failed") });
        let changed_keys = if word.contains('*') { "image" } else { "" }.into();
        RevisionContent {
            revision,
            title: "c 1.0.0".into(),
            has_our_outline: !word.contains('^'),
            is_newer: word.contains('^'),
            has_first_documents: false,
            changed_keys,
            failure,
            manager: Default::default(),
            objects: ChartObjects { patches: NO_PATCHES.into(), ..Default::default() }.into(),
            hooks: Vec::new(),
        }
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

fn clear(words: &str) -> ObservedRelease {
    ObservedRelease {
        revisions: revisions(words),
        objects: Default::default(),
        lease: Ok(None),
        history_change: None,
        deployment: Some(Ok(DeployPlan::default())),
    }
}

fn held(words: &str, version: &str) -> ObservedRelease {
    let lease =
        json!({ "metadata": { "resourceVersion": version }, "spec": { "holderIdentity": "cp-2_token" } });
    ObservedRelease { lease: Ok(Some(Object(lease).into())), ..clear(words) }
}

/// The release's entry in the inventory is `complete`, `incomplete`, `outdated` or `absent`.
fn assess(step: &mut Helm, entry: &str, release: ObservedRelease, context: &Context) -> Assessment {
    let completed_in = if entry == "complete" { "helm.r" } else { "" }.into();
    let digest = if entry == "outdated" { "other".into() } else { self::release().digest() };
    let stored = Entry {
        step: "helm.r".into(),
        digest,
        applied: entry != "incomplete",
        completed_in,
        patches: Some(NO_PATCHES.into()),
        ..Entry::default()
    };
    let entries = Entries::from_iter((entry != "absent").then(|| (key("helm.sh/Release/default/r"), stored)));
    step.assess(
        Observed {
            snapshot: Snapshot { inventory: inventory(entries), secrets: None },
            release: Some(release),
        },
        context,
    )
}

#[test]
fn each_history_of_revisions_gives_its_assessment() {
    for (keys, entry, history, expected) in [
        ("", "incomplete", "", "write Installed; holds"),
        ("", "complete", "uninstalled", "write Recorded; write Installed; holds"),
        ("", "incomplete", "failed", "write Installed; holds"),
        ("", "complete", "deployed", "holds"),
        ("", "incomplete", "deployed", "write Recorded; holds"),
        // The entry notes the adoption.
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
        ("", "absent", "", "write Recorded; write Installed; holds"),
        ("", "outdated", "deployed!*", "write Recorded; write Upgraded; holds"),
        ("revision = 1", "complete", "deployed", "write Recorded; write Upgraded; holds"),
        ("revision = 1", "complete", "superseded deployed!*", "write Recorded; write Upgraded; holds"),
        ("", "absent", "deployed!^", "write Recorded; drift; holds"),
        ("", "outdated", "deployed!^", "write Recorded; drift; holds"),
        ("", "incomplete", "deployed!^ failed!^", "blocked release-failed"),
        ("force = true", "incomplete", "deployed!^", "write Upgraded; holds"),
        ("force = true", "complete", "superseded deployed!*", "write Upgraded; holds"),
        ("revision = 1", "complete", "deployed!^", "write Recorded; write Upgraded; holds"),
        ("revision = 1", "absent", "deployed", "write Recorded; holds"),
    ] {
        let assessment = assess(&mut step(keys), entry, clear(history), &context());
        assert_eq!(outline(&assessment), expected, "{history:?} with an entry that is {entry}");
    }
}

#[test]
fn helm_runs_only_with_a_free_lease_and_on_fresh_grounds() {
    let forbidden = || Reason::from(refusal("forbidden"));
    let outdated =
        |words| ObservedRelease { history_change: Some(crate::steps::rendering()), ..clear(words) };

    let rows = [
        ("incomplete", held("", "1"), "waits release-busy"),
        ("incomplete", outdated(""), "waits rendering"),
        (
            "incomplete",
            ObservedRelease { lease: Err(forbidden()), ..clear("") },
            "defer Installed; delay api-forbidden; holds",
        ),
        ("incomplete", held("deployed", "1"), "delay release-busy; holds"),
        ("incomplete", outdated("deployed"), "delay rendering; holds"),
    ];
    for (row, (entry, release, expected)) in rows.into_iter().enumerate() {
        assert_eq!(outline(&assess(&mut step(""), entry, release, &context())), expected, "row {row}");
    }
}

#[test]
fn a_lease_is_taken_once_it_has_not_been_renewed_for_its_duration() {
    let mut step = step("");
    let start = context();
    let runs = [("1", 0), ("1", 14), ("2", 14), ("2", 28), ("2", 29)].map(|(version, second)| {
        !assess(&mut step, "incomplete", held("", version), &later(&start, second)).changes.is_empty()
    });
    assert_eq!(runs, [false, false, false, false, true]);
}

#[test]
fn pauses_double_up_to_a_limit_and_start_anew_for_another_kind_of_failure() {
    let mut step = step("");
    let mut context = context();
    let pauses = [[true; 8], [false; 8]].concat().into_iter().map(|may_pass| {
        let change = assess(&mut step, "incomplete", clear(""), &context).changes.remove(0);
        let output = Ok(WriteOutput::from(Failure { may_pass, ..Failure::interrupted("") }));
        step.on_written(WriteResult { change, output, is_skipped: false }, context.now);
        let paused = assess(&mut step, "incomplete", clear(""), &context);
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
        assess(&mut step, "incomplete", clear(first), &context());
        assert_eq!(outline(&assess(&mut step, "incomplete", clear(then), &context())), expected, "{then}");
    }
}
