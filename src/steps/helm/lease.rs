//! Whether this agent may run `helm` on a release now, and the operation that does.

use std::rc::Rc;

use crate::api::wire::object::Object;
use crate::change::apply_request::Preconditions;
use crate::change::lease::{self, LEASE_DURATION};
use crate::change::release::{Action, Operation, Preparation, lease_of};
use crate::clock::Instant;
use crate::graph::{Reader, Reason, ReasonKind};
use crate::helm::{History, Target};
use crate::site::store::{self, StoredHead};
use crate::steps::inventory::Snapshot;

/// The preconditions with which to take the Lease, if it exists. It is an error while a live agent holds it.
pub type FreeLease = Result<Option<Preconditions>, Reason>;
pub type ObservedLease = Result<Option<Rc<Object>>, Reason>;

#[derive(Clone, Default)]
pub struct LeaseWatch {
    /// The Lease as someone holds it, and since when we have seen it so.
    held: Option<(Preconditions, Instant)>,
}

impl LeaseWatch {
    pub async fn read(reader: &Reader, target: &Target, is_fresh: bool) -> ObservedLease {
        Ok(reader.list(&lease_of(target).query(), is_fresh).await?.pop())
    }

    pub fn judge(&mut self, observed: &ObservedLease, target: &Target, now: Instant) -> FreeLease {
        let Some(lease) = observed.clone()? else { return Ok(None) };
        let state = Preconditions::of(&lease);
        let Some(holder) = lease::holder(&lease) else { return Ok(Some(state)) };
        self.held.take_if(|(seen, _)| *seen != state);
        let (_, since) = self.held.get_or_insert((state.clone(), now));
        let expiry = *since + LEASE_DURATION;
        if expiry <= now {
            return Ok(Some(state));
        }
        let release = target.address();
        let cause = format!("the agent on {holder} holds the Lease of {release}");
        let reason = ReasonKind::Waiting.reason("release-busy", cause, "give it a moment");
        Err(reason.about([release]).until(expiry))
    }
}

/// What a run of `helm` is decided on.
pub struct RunPreconditions<'a> {
    pub target: &'a Target,
    pub history: &'a History,
    pub snapshot: &'a Snapshot,
    pub lease: Option<Preconditions>,
    /// A plan with read-only rights may not read the Lease. A run then waits for that right.
    pub missing_right: Option<Reason>,
}

impl<'a> RunPreconditions<'a> {
    /// It fails unless the Lease is free, or may not be read.
    pub fn new(
        target: &'a Target,
        history: &'a History,
        snapshot: &'a Snapshot,
        lease: FreeLease,
    ) -> Result<Self, Reason> {
        let (lease, missing_right) = match lease {
            Err(reason) if reason.is_forbidden() => (None, Some(reason)),
            lease => (lease?, None),
        };
        Ok(Self { target, history, snapshot, lease, missing_right })
    }

    pub fn operation(&self, action: Action, preparation: Preparation) -> Box<Operation> {
        let head = self.snapshot.secrets.as_ref().and_then(|secrets| StoredHead::of(secrets.store()).ok());
        Box::new(Operation {
            action,
            preparation,
            target: self.target.clone(),
            history: self.history.clone(),
            head: (store::head_address(), head.and_then(|stored| stored.preconditions)),
            lease: self.lease.clone(),
        })
    }
}
