//! The things that a change sets, which another writer might undo.

use super::apply_request::{Preconditions, Purpose};
use super::proposal::{Change, Write};
use super::release::Action;
use crate::api::wire::node::CONDITION;
use crate::config::field::Part;
use crate::scheduling::edit::Edit;
use crate::scheduling::node::Node;
use crate::scheduling::owned;

pub struct WrittenField {
    /// Which part of the object, whatever its value.
    pub subject: String,
    /// Equal for two changes that aim at the same thing.
    pub wanted: String,
    /// Our own claims change with it, so it is no repair of something that we still claim.
    pub is_new: bool,
    /// Such as `removal of taint x:NoSchedule`.
    pub description: String,
    /// The path of the field, to look up in `managedFields`.
    pub path: Vec<String>,
}

impl WrittenField {
    fn new(description: impl Into<String>, wanted: impl Into<String>, field: &[&str]) -> Self {
        Self {
            subject: field.join("."),
            wanted: wanted.into(),
            is_new: false,
            description: description.into(),
            path: field.iter().map(ToString::to_string).collect(),
        }
    }

    fn about(self, subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), ..self }
    }
}

impl Change {
    pub fn written_fields(&self) -> Vec<WrittenField> {
        match &self.write {
            Write::Node { before, after } => on_node(before, after),
            Write::Condition { .. } => {
                let description = format!("condition {CONDITION}");
                vec![WrittenField::new(description, &self.summary, &["status", "conditions"])]
            }
            // Its sender limits how often it is tried.
            Write::Heartbeat { .. } => Vec::new(),
            Write::Apply { request, .. } => vec![match request.purpose {
                Purpose::Create => WrittenField::new("manifest", "created", &[]),
                Purpose::CreateAgain => WrittenField::new("manifest", "created again", &[]),
                Purpose::Update => WrittenField::new("manifest", "updated", &[]),
                // The step itself gives up after a few of these.
                Purpose::PutBack => WrittenField { is_new: true, ..WrittenField::new("manifest", "", &[]) },
            }],
            Write::UserPatch(_, dry_run_result) => {
                let keys = dry_run_result.fields.first().into_iter().flat_map(|field| &field.0);
                let keys =
                    keys.map_while(|part| if let Part::Key(key) = part { Some(key.as_str()) } else { None });
                vec![WrittenField::new("patch", "", &Vec::from_iter(keys)).about("patch")]
            }
            Write::Release(operation) => vec![match operation.action {
                Action::Deploy(..) => WrittenField::new("deployment", "", &[]),
                Action::Uninstall { .. } => WrittenField::new("uninstall", "", &[]).about("uninstall"),
                Action::Recover => {
                    WrittenField::new("recovery", operation.history.next_number().to_string(), &[])
                        .about("recovery")
                }
            }],
            Write::Delete { .. } => vec![WrittenField::new("deletion", "", &[]).about("deletion")],
            // It may change as often as the objects do. Only the same content again has been undone.
            Write::Store { goal, .. } => vec![WrittenField::new("write", "", &["data"]).about(goal)],
            // An object that was created anew has had nothing undone.
            Write::Patch { field, goal, preconditions: Preconditions { uid, .. }, .. } => {
                let description = format!("change to {}", field.join("."));
                vec![WrittenField::new(description, format!("{uid} {goal}"), field)]
            }
        }
    }
}

fn on_node(before: &Node, after: &Node) -> Vec<WrittenField> {
    let is_new = before.owned.claims != after.owned.claims;
    let field = |edit: Edit| {
        let (description, wanted) = if edit.adds() {
            (edit.to_string(), edit.to_string())
        } else {
            (format!("removal of {edit}"), String::new())
        };
        let field = match &edit {
            Edit::AddTaint(taint) | Edit::RemoveTaint(taint) => {
                WrittenField::new(description, wanted, &["spec", "taints"]).about(taint.slot())
            }
            Edit::AddLabel(key, _) | Edit::RemoveLabel(key, _) => {
                WrittenField::new(description, wanted, &["metadata", "labels", key])
            }
        };
        WrittenField { is_new, ..field }
    };
    // A taint that displaces another is one field: the addition, which comes last.
    let mut written_fields: Vec<WrittenField> = Vec::new();
    for field in Edit::between(before, after).into_iter().map(field) {
        written_fields.retain(|earlier| earlier.subject != field.subject);
        written_fields.push(field);
    }
    // A rival that strips our claim along with the label makes us write the same claims each time.
    if is_new || written_fields.is_empty() {
        let claims = after.owned.render().unwrap_or_default();
        let mut field =
            WrittenField::new(owned::ANNOTATION, claims, &["metadata", "annotations", owned::ANNOTATION]);
        if let Some(first) = written_fields.first() {
            field.description.clone_from(&first.description);
            field.path.clone_from(&first.path);
        }
        written_fields.push(field);
    }
    written_fields
}
