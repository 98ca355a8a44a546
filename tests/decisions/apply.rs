use super::*;
use crate::change::Write;
use crate::change::apply_request::Purpose;
use crate::change::summary::Summary;
use crate::manifests::Desired;
use crate::steps::apply::comparison::{Comparison, Subject};
use crate::steps::apply::decide::{ObjectDecision, ObjectPlanner};
use crate::steps::apply::memory::ObjectMemory;
use crate::steps::apply::observe::{ObjectObserver, ObjectState, was_applied};
use crate::steps::watcher::WatchedObject;

/// One desired object, with what the inventory and this process know of it.
struct Case {
    config: Config,
    shared: SiteSteps,
    watched: WatchedObject,
    entry: Entry,
    memory: ObjectMemory,
    is_being_redefined: bool,
}

fn map() -> Value {
    with(manifest("v1", "ConfigMap", "a"), json!({ "data": { "k": "ours" } }))
}

fn job() -> Value {
    manifest("batch/v1", "Job", "a")
}

impl Case {
    /// The step also has a ServiceAccount named `ours`.
    fn new(keys: &str, manifest: Value) -> Self {
        let watched = WatchedObject { address: address(&manifest), live: None, deleted_job: None };
        let (config, shared) = load(
            &format!("[apply.a]\npath = 'm'\n{keys}"),
            &[manifest, super::manifest("v1", "ServiceAccount", "ours")],
        );
        Self {
            config,
            shared,
            watched,
            entry: Entry::default(),
            memory: ObjectMemory::default(),
            is_being_redefined: false,
        }
    }

    fn applied(mut self) -> Self {
        self.entry.applied = true;
        self.entry.uid = "u1".into();
        self
    }

    fn desired(&self) -> &Desired {
        self.shared.site.apply["a"].content.objects.values().find(|desired| desired.key.name == "a").unwrap()
    }

    /// The object with our mark, where `manager` has set `data.k` to `value`.
    fn live(&self, manager: &str, value: &str) -> Object {
        let entry = |manager: &str, field: &str| {
            let operation = if manager == "nodestrap" { "Apply" } else { "Update" };
            json!({ "manager": manager, "operation": operation, "fieldsV1": { "f:data": { field: {} } } })
        };
        let entries = [entry(manager, "f:k")]
            .into_iter()
            .chain((manager != "nodestrap").then(|| entry("nodestrap", "f:other")));
        let body = self.desired().request(&self.watched.address, None, Purpose::Create).body();
        stored(with(
            body,
            json!({ "data": { "k": value }, "metadata": { "managedFields": Vec::from_iter(entries) } }),
        ))
    }

    /// A dry run that ends with the manifest's value.
    fn compared(&self, live: &Object) -> Box<Comparison> {
        let request = self.desired().request(&self.watched.address, Some(live), Purpose::Update);
        let subject = Subject { desired: self.desired(), address: &self.watched.address, live };
        subject.with_result(request, self.live("nodestrap", "ours"), false).into()
    }

    fn checked(&self, manager: &str, value: &str) -> ObjectState {
        let live = self.live(manager, value);
        ObjectState::Applied(Summary::of(&live).into(), Ok(self.compared(&live)))
    }

    fn without_dry_run(&self, live: Option<&Object>) -> &'static str {
        let table = &self.config.settings.apply["a"];
        let observer = ObjectObserver {
            table,
            desired: self.desired(),
            watched: &self.watched,
            entry: &self.entry,
            memory: Some(&self.memory),
        };
        match observer.without_dry_run(live.map(|live| Summary::of(live).into())) {
            None => "dry run",
            Some(ObjectState::Missing { .. }) => "missing",
            Some(ObjectState::Retired) => "retired",
            Some(ObjectState::Terminating) => "terminating",
            Some(ObjectState::Unchanged(_, None)) => "unchanged",
            Some(ObjectState::Unchanged(_, Some(_))) => "known drift",
            Some(_) => "other",
        }
    }

    fn decide(&mut self, state: ObjectState, context: &Context) -> String {
        let table = &self.config.settings.apply["a"];
        let bundle = self.shared.site.apply["a"].content.clone();

        let planner = ObjectPlanner {
            table,
            desired: bundle.objects.values().find(|desired| desired.key.name == "a").unwrap(),
            watched: &self.watched,
            entry: &mut self.entry,
            memory: &mut self.memory,
            context,
            configured: &self.shared.keys,

            has_managed_namespace: false,
            is_being_redefined: self.is_being_redefined,
        };
        match planner.decide(state) {
            ObjectDecision::Keep => "keep".into(),
            ObjectDecision::Drift(drift) => format!("drift: {}", drift.fields),
            ObjectDecision::Unchecked { delay: None, .. } => "unchecked".into(),
            ObjectDecision::Unchecked { delay: Some(reason), .. } => {
                format!("unchecked, and waits for {}", reason.code)
            }
            ObjectDecision::Defer(change, reason) => format!("{} after {}", change.summary, reason.code),
            ObjectDecision::HoldUp { reason, .. } => format!("held up by {}", reason.code),
            ObjectDecision::Write(change) => {
                if let Write::Apply { request, .. } = &change.write {
                    let stored = Summary::of(&self.live("nodestrap", "ours"));
                    self.memory.on_applied(stored, request.purpose, context.now);
                }
                change.summary
            }
        }
    }
}

#[test]
fn the_server_is_asked_only_if_neither_the_inventory_nor_an_earlier_dry_run_can_tell() {
    let mut case = Case::new("", map()).applied();
    let ours = case.live("nodestrap", "ours");
    let edited = case.live("kubectl-edit", "theirs");
    assert_eq!(case.without_dry_run(None), "missing");
    assert_eq!(case.without_dry_run(Some(&Object(with(ours.0.clone(), terminating())))), "terminating");
    assert_eq!(case.without_dry_run(Some(&ours)), "dry run");
    case.decide(case.checked("nodestrap", "ours"), &context());
    assert_eq!([&ours, &edited].map(|live| case.without_dry_run(Some(live))), ["unchanged", "dry run"]);
    case.decide(case.checked("kubectl-edit", "theirs"), &context());
    assert_eq!(case.without_dry_run(Some(&edited)), "known drift");

    let once = Case::new("once = true", map());
    assert_eq!([None, Some(&edited)].map(|live| once.without_dry_run(live)), ["missing", "unchanged"]);
    assert_eq!(once.applied().without_dry_run(None), "retired");
    let mut ended = Case::new("", job()).applied();
    ended.entry.end = Some("Complete".into());
    assert_eq!(ended.without_dry_run(None), "retired");
}

#[test]
fn the_mark_and_the_inventory_say_whether_a_difference_is_drift() {
    let secret = with(manifest("v1", "Secret", "a"), json!({ "data": { "k": "eA==" } }));
    // The columns are the manifest, the live mark, and the inventory's uid and `applied`.
    for (manifest, mark, uid, applied, expected) in [
        (map(), "ours", "", false, Some(true)),
        (map(), "earlier", "u1", true, Some(false)),
        (map(), "unknown", "u1", true, Some(true)),
        (map(), "unknown", "", false, Some(false)),
        (secret.clone(), "ours", "", false, None),
        (secret.clone(), "ours", "u1", true, Some(true)),
        (secret.clone(), "ours", "u1", false, Some(false)),
        (secret, "ours", "u2", true, Some(false)),
    ] {
        let case = Case::new("", manifest);
        let mut live = Summary::of(&case.live("nodestrap", "ours"));
        if mark != "ours" {
            live.mark = mark.into();
        }
        let entry = Entry { uid: uid.into(), applied, marks: vec!["earlier".into()], ..Entry::default() };
        assert_eq!(
            was_applied(case.desired(), case.desired().mark(&case.watched.address), &entry, &live),
            expected,
            "{mark} {uid} {applied}"
        );
    }
}

#[test]
fn each_state_of_an_object_gives_its_decision() {
    type State = fn(&Case) -> ObjectState;
    fn missing(account: Option<&str>) -> ObjectState {
        ObjectState::Missing {
            missing_account: account.map(|name| address(&manifest("v1", "ServiceAccount", name))),
        }
    }
    fn outdated(case: &Case, manager: &str, value: &str) -> ObjectState {
        ObjectState::Outdated(case.compared(&case.live(manager, value)))
    }
    fn unchecked(case: &Case, error: &str) -> ObjectState {
        ObjectState::Applied(Summary::of(&case.live("other", "theirs")).into(), Err(refusal(error)))
    }
    fn refused(case: &Case, error: &str, as_new: Option<&str>) -> ObjectState {
        ObjectState::Refused {
            live: case.live("nodestrap", "old"),
            error: refusal(error),
            error_as_new: as_new.map(refusal),
        }
    }
    let rows: &[(&str, State, &str)] = &[
        ("", |_| missing(None), "created"),
        ("", |_| missing(Some("ours")), "created after object-absent"),
        ("", |_| missing(Some("unknown")), "held up by object-absent"),
        ("", |_| ObjectState::Retired, "keep"),
        ("", |_| ObjectState::Terminating, "held up by object-terminating"),
        ("", |_| ObjectState::TypeNotServed, "created after type-not-served"),
        ("", |_| ObjectState::VersionRemoved { instead: None }, "held up by version-removed"),
        ("", |_| ObjectState::ReadFailed(refusal("broken")), "held up by api-error"),
        ("", |case| case.checked("nodestrap", "ours"), "keep"),
        ("", |case| case.checked("other", "theirs"), "drift: data.k set by other"),
        ("force = true", |case| case.checked("other", "theirs"), "put back data.k set by other"),
        ("", |case| unchecked(case, "broken"), "unchecked"),
        ("force = true", |case| unchecked(case, "broken"), "unchecked, and waits for api-error"),
        (
            "",
            |case| unchecked(case, "invalid"),
            "drift: changed so that its manifest no longer fits (cannot write: invalid (HTTP 422))",
        ),
        ("", |case| outdated(case, "nodestrap", "old"), "updated"),
        ("", |case| outdated(case, "nodestrap", "ours"), "taken over as it is"),
        ("", |case| outdated(case, "other", "theirs"), "held up by field-conflict"),
        ("force = true", |case| outdated(case, "other", "theirs"), "updated"),
        ("", |case| refused(case, "forbidden", None), "updated after api-forbidden"),
        ("", |case| refused(case, "no namespace", None), "held up by api-error"),
        ("", |case| refused(case, "invalid", None), "held up by write-invalid"),
        ("recreate = true", |case| refused(case, "invalid", None), "deleted, to be created anew"),
        ("recreate = true", |case| refused(case, "invalid", Some("invalid")), "held up by write-invalid"),
        ("recreate = true", |case| refused(case, "invalid", Some("denied")), "held up by api-forbidden"),
        ("recreate = true", |case| refused(case, "denied", None), "held up by api-forbidden"),
    ];
    for (row, (keys, state, expected)) in rows.iter().enumerate() {
        let mut case = Case::new(keys, map());
        assert_eq!(case.decide(state(&case), &context()), *expected, "row {row}");
    }
    let mut claim = Case::new("recreate = true", manifest("v1", "PersistentVolumeClaim", "a"));
    assert_eq!(claim.decide(refused(&claim, "invalid", None), &context()), "held up by write-invalid");
    let mut custom = Case {
        is_being_redefined: true,
        ..Case::new("recreate = true", manifest("x.test/v1", "Gadget", "a"))
    };
    assert_eq!(custom.decide(refused(&custom, "invalid", None), &context()), "updated after api-error");
}

#[test]
fn force_puts_drift_back_three_times_and_again_once_the_field_has_been_left_alone() {
    let start = context();
    let decisions = |seconds: &[u64]| {
        let mut case = Case::new("force = true", map()).applied();
        let words =
            seconds.iter().map(|&at| case.decide(case.checked("other", "theirs"), &later(&start, at)));
        Vec::from_iter(words.map(|words| words.starts_with("put back")))
    };
    assert_eq!(decisions(&[0, 1, 2, 3, 5000]), [true, true, true, false, false]);
    assert_eq!(decisions(&[0, 500, 1000, 1500]), [true, true, true, false]);
    assert_eq!(decisions(&[0, 1, 2, 700, 701, 702]), [true; 6]);
}

#[test]
fn a_job_that_vanishes_runs_again_only_if_no_watch_can_tell_how_it_ended() {
    let start = context();
    let missing = || ObjectState::Missing { missing_account: None };
    let runs_again = "created again; it was deleted before any agent saw it finish, so it runs again";
    let mut vanished = Case::new("", job()).applied();
    assert_eq!(vanished.decide(missing(), &start), format!("{runs_again} after job-vanished"));
    assert_eq!(vanished.decide(missing(), &later(&start, 1)), runs_again);

    let mut deleted_unfinished = Case::new("", job()).applied();
    deleted_unfinished.watched.deleted_job = Some(Summary::of(&stored(job())).into());
    assert_eq!(deleted_unfinished.decide(missing(), &start), "created again");
}

#[test]
fn a_raised_revision_puts_drift_back_and_overrules_a_conflict_once() {
    let mut case = Case::new("", map()).applied();
    case.entry.reclaim = true;
    assert_eq!(
        case.decide(ObjectState::Outdated(case.compared(&case.live("other", "theirs"))), &context()),
        "updated"
    );
    assert_eq!(case.decide(case.checked("other", "theirs"), &context()), "put back data.k set by other");
    assert_eq!(case.decide(case.checked("nodestrap", "ours"), &context()), "keep");
    assert_eq!(case.decide(case.checked("other", "theirs"), &context()), "drift: data.k set by other");
}
