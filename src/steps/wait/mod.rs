//! `wait.NAME`: a rollout has finished, or objects have a condition.

mod judge;
mod pods;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tokio::time::Instant;

use crate::api::resource::{Query, Resource};
use crate::api::wire::outline::Outline;
use crate::api::{Error, discovery};
use crate::cache::Session;
use crate::config::{self, ResourceName};
use crate::graph::{Decision, Role, Step, View};
use crate::input::text;
use judge::Lag;

pub struct Wait {
    target: ResourceName,
    settings: config::Wait,
    query: RefCell<Option<Query>>,
    /// When the wait began, and in which of the cluster's epochs.
    began: Cell<Option<(Instant, u64)>>,
}

impl Wait {
    pub fn new(target: &ResourceName, settings: &config::Wait) -> Self {
        Self {
            target: target.clone(),
            settings: settings.clone(),
            query: RefCell::default(),
            began: Cell::default(),
        }
    }

    async fn query(&self, session: &Session) -> Result<Query, Error> {
        if let Some(query) = self.query.borrow().clone() {
            return Ok(query);
        }
        let resource = match self.target.workload() {
            Some(kind) => Resource::workload(kind),
            None => discovery::find(&session.client, &self.target.kind).await?.ok_or_else(|| {
                Error::Missing(format!("the server has no resource type {:?} yet", self.target.kind))
            })?,
        };
        let namespace = self.settings.namespace.as_deref().unwrap_or("default");
        let query = match (&self.target.name, &self.settings.selector) {
            (Some(name), _) => resource.object(namespace, name).query(),
            (None, selector) => {
                Query { namespace: namespace.into(), labels: text::join(selector, ""), ..resource.all() }
            }
        };
        self.query.replace(Some(query.clone()));
        Ok(query)
    }

    fn judge(&self, query: &Query, objects: &[Rc<Outline>]) -> Decision {
        let (mut done, mut lags) = (Vec::new(), Vec::new());
        for object in objects {
            let object = &object.open();
            let name = object.address(&query.resource).to_string();
            let verdict = match &self.settings.condition {
                Some(condition) => judge::condition(object, condition),
                None => judge::rollout(object, &query.resource.kind),
            };
            match verdict {
                Ok(()) => done.push(name),
                Err(Lag::Behind(why)) => lags.push(format!("{name}: {why}")),
                Err(Lag::Hopeless { reason, remedy }) => {
                    return Decision::Blocked { reason: format!("{name}: {reason}"), remedy: remedy.into() };
                }
            }
        }
        match (&self.target.name, objects) {
            (Some(name), []) => Decision::Waiting(format!(
                "{} does not exist yet",
                query.resource.object(&query.namespace, name)
            )),
            (None, []) => {
                Decision::Waiting(format!("no {} match {:?} yet", query.resource.plural, query.labels))
            }
            _ if lags.is_empty() => {
                let reached = self.settings.condition.as_ref().map_or("rolled out".into(), |condition| {
                    format!("{}={}", condition.kind, condition.status)
                });
                Decision::Satisfied(format!("{}: {reached}", text::some_of(done, ", ")))
            }
            _ => Decision::Waiting(text::some_of(lags, ", ")),
        }
    }

    async fn observe(&self, view: &View) -> Result<Decision, Error> {
        let session = view.cluster.session()?;
        let query = self.query(&session).await?;
        let store = session.store::<Outline>(&query);
        let fresh = store.sync().await?;
        let mut decision = self.judge(&query, &view.watch(store.clone()).await?.items());
        if !fresh && matches!(decision, Decision::Satisfied(_)) {
            // The watch says that it is done. That is believed once a fresh list agrees.
            store.invalidate();
            decision = self.judge(&query, &view.watch(store.clone()).await?.items());
        }
        if let Decision::Waiting(why) | Decision::Blocked { reason: why, .. } = &mut decision {
            // The wait does not depend on being allowed to read pods.
            let diagnosis = pods::diagnosis(view, &query, &store.items()).await.unwrap_or_default();
            why.extend((!diagnosis.is_empty()).then(|| format!("; {diagnosis}")));
        }
        Ok(decision)
    }
}

impl Step for Wait {
    const ROLE: Role = Role::Bootstrap;

    async fn decide(&self, view: &View) -> Result<Decision, Error> {
        let epoch = view.cluster.epoch();
        let (began, _) = self.began.get().filter(|&(_, then)| then == epoch).unwrap_or_else(|| {
            self.query.take();
            (Instant::now(), epoch)
        });
        self.began.set(Some((began, epoch)));
        let observed = match self.observe(view).await {
            // The plan may hold the type's definition.
            Err(Error::Missing(why)) if view.planning => Ok(Decision::Waiting(why)),
            observed => observed,
        };
        let Some(timeout) = self.settings.timeout.filter(|_| !view.planning) else { return observed };
        let (reason, remedy) = (
            |why: &str| format!("not done after {timeout}: {why}"),
            "mend that, or raise its timeout".into(),
        );
        match (timeout.0.checked_sub(began.elapsed()), observed) {
            (Some(left), observed) => {
                view.recheck_in(left);
                observed
            }
            // It goes on watching, so that a late success still counts.
            (None, Ok(Decision::Waiting(why))) => Ok(Decision::Blocked { reason: reason(&why), remedy }),
            (None, Err(error)) => Err(Error::Rejected { reason: reason(&error.to_string()), remedy }),
            (None, done) => done,
        }
    }
}
