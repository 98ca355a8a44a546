//! The things that a change sets, which another writer might undo.

use super::applied::Purpose;
use super::proposal::{Change, Write};
use super::release::Action;
use crate::api::wire::node::CONDITION;
use crate::config::field::Part;
use crate::scheduling::edit::Edit;
use crate::scheduling::node::Node;
use crate::scheduling::owned;

pub struct Stake {
    /// Which part of the object, whatever its value.
    pub subject: String,
    /// Equal for two changes that aim at the same thing.
    pub wanted: String,
    /// Our own claims change with it, so it is no repair of something that we still claim.
    pub is_new: bool,
    /// Such as `removal of taint x:NoSchedule`.
    pub description: String,
    /// The path of the field, to look up in `managedFields`.
    pub field: Vec<String>,
}

impl Stake {
    fn new(description: impl Into<String>, wanted: impl Into<String>, field: &[&str]) -> Self {
        Self {
            subject: field.join("."),
            wanted: wanted.into(),
            is_new: false,
            description: description.into(),
            field: field.iter().map(ToString::to_string).collect(),
        }
    }
}

impl Change {
    pub fn stakes(&self) -> Vec<Stake> {
        match &self.write {
            Write::Node { before, after } => on_node(before, after),
            Write::Verdict { .. } => {
                vec![Stake::new(format!("condition {CONDITION}"), &self.summary, &["status", "conditions"])]
            }
            Write::Apply { application, .. } => vec![match application.purpose {
                Purpose::Create => Stake::new("manifest", "created", &[]),
                Purpose::CreateAgain => Stake::new("manifest", "created again", &[]),
                Purpose::Update => Stake::new("manifest", "updated", &[]),
                // The step itself gives up after a few of these.
                Purpose::PutBack => Stake { is_new: true, ..Stake::new("manifest", "", &[]) },
            }],
            Write::Amend { forecast, .. } => {
                let keys = forecast.fields.first().into_iter().flat_map(|field| &field.0);
                let keys =
                    keys.map_while(|part| if let Part::Key(key) = part { Some(key.as_str()) } else { None });
                vec![Stake { subject: "patch".into(), ..Stake::new("patch", "", &Vec::from_iter(keys)) }]
            }
            Write::Release(operation) => vec![match operation.action {
                Action::Deploy => Stake::new("deployment", "", &[]),
                Action::Recover => Stake {
                    subject: "recovery".into(),
                    ..Stake::new("recovery", operation.history.next_number().to_string(), &[])
                },
            }],
            Write::Delete { .. } => {
                vec![Stake { subject: "deletion".into(), ..Stake::new("deletion", "", &[]) }]
            }
            // It may change as often as the objects do. Only the same content again has been undone.
            Write::Record { secret, .. } => {
                vec![Stake { subject: secret.to_string(), ..Stake::new("record", "", &["data"]) }]
            }
            // An object that was created anew has had nothing undone.
            Write::Patch { field, goal, uid, .. } => {
                vec![Stake::new(format!("change to {}", field.join(".")), format!("{uid} {goal}"), field)]
            }
        }
    }
}

fn on_node(before: &Node, after: &Node) -> Vec<Stake> {
    let is_new = before.owned.claims != after.owned.claims;
    let stake = |edit: Edit| {
        let (description, wanted) = if edit.adds() {
            (edit.to_string(), edit.to_string())
        } else {
            (format!("removal of {edit}"), String::new())
        };
        let stake = match &edit {
            Edit::AddTaint(taint) | Edit::RemoveTaint(taint) => {
                Stake { subject: taint.slot(), ..Stake::new(description, wanted, &["spec", "taints"]) }
            }
            Edit::AddLabel(key, _) | Edit::RemoveLabel(key, _) => {
                Stake::new(description, wanted, &["metadata", "labels", key])
            }
        };
        Stake { is_new, ..stake }
    };
    // A taint that displaces another is one stake: the addition, which comes last.
    let mut stakes: Vec<Stake> = Vec::new();
    for stake in Edit::between(before, after).into_iter().map(stake) {
        stakes.retain(|earlier| earlier.subject != stake.subject);
        stakes.push(stake);
    }
    // A rival that strips our claim along with the label makes us write the same claims each time.
    if is_new || stakes.is_empty() {
        let claims = after.owned.render().unwrap_or_default();
        let mut stake =
            Stake::new(owned::ANNOTATION, claims, &["metadata", "annotations", owned::ANNOTATION]);
        if let Some(first) = stakes.first() {
            stake.description.clone_from(&first.description);
            stake.field.clone_from(&first.field);
        }
        stakes.push(stake);
    }
    stakes
}
