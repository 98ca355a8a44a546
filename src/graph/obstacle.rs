//! Why a manifest, a patch, a release or a removal is not in force. `wording.rs` gives each case its code and its text.

use std::time::Duration;

use crate::api::Error;
use crate::api::resource::ObjectRef;
use crate::helm::Failure;
use crate::input::Place;

#[derive(Debug, Clone, PartialEq)]
pub enum Obstacle {
    /// `place` is the manifest that needs the kind.
    KindNotServed {
        place: Place,
        kind: String,
        api_version: String,
    },
    /// `instead` is the version in which the server has the kind now.
    VersionRemoved {
        place: Place,
        kind: String,
        api_version: String,
        instead: Option<String>,
    },
    Terminating(ObjectRef),
    /// The watch may be about to tell how it ended.
    JobVanished(ObjectRef),
    /// `fields` describes each field with its manager, and `ignore` is the line that would leave them.
    Conflict {
        object: ObjectRef,
        fields: Vec<String>,
        ignore: String,
    },
    /// `bar` is why the object is not made anew although `recreate` is set.
    Immutable {
        object: ObjectRef,
        error: Error,
        bar: Option<String>,
    },
    /// Another agent's version is in force, and `lack` is why that is not enough.
    Superseded {
        standing: String,
        lack: String,
        revision: u64,
        is_recent: bool,
    },
    RecordUnreadable {
        record: ObjectRef,
        cause: String,
    },
    /// The server takes the patch, and would not store this field of it.
    PatchDropped {
        object: ObjectRef,
        field: String,
    },
    /// A step applies the object, which only the server could tell from how the patch names it.
    PatchNotFolded(ObjectRef),
    RestartDue {
        object: ObjectRef,
        window: Duration,
    },
    /// An agent holds the release's Lease.
    ReleaseLeased {
        release: ObjectRef,
        holder: String,
    },
    /// Someone else's `helm` is at work on it.
    ReleaseBusy {
        release: ObjectRef,
        revision: u64,
        status: String,
    },
    /// It changed while it was being read.
    ReleaseMoved(ObjectRef),
    ReleaseFailed {
        release: ObjectRef,
        failure: Failure,
        pause: Duration,
    },
    /// Deploying ours would be a downgrade. `revision` is the setting that would allow it.
    OthersReleaseFailed {
        release: ObjectRef,
        state: String,
        revision: u64,
    },
    RevisionUnreadable(ObjectRef),
    NotGone {
        object: ObjectRef,
        finalizers: Vec<String>,
    },
    /// Deleting the object would take `lost` from `holder`, which is a step or a record.
    Held {
        object: ObjectRef,
        holder: String,
        lost: String,
    },
}
