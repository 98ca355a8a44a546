//! `helm.NAME`: the release is deployed with this chart and these values, unless another agent's version is in force.

mod comparison;
mod pacing;
mod turn;
mod verdict;

use std::sync::Arc;
use std::time::Duration;

use super::facts;
use super::inventory::{InventorySnapshot, StepInventory};
use super::standby::Standby;
use crate::api::resource::ListParams;
use crate::change::release::{Action, Operation};
use crate::change::{Change, Write};
use crate::config;
use crate::graph::{Decision, Note, Obstacle, Reason, Step, StepContext, Trigger};
use crate::helm::{History, Release, Revision, Status};
use crate::manifests::record::{Adopted, Record};
use crate::manifests::standing::Standing;
use crate::manifests::{self, Bundle};
use crate::template::facts::Used;
use turn::Turn;
use verdict::{Judge, Verdict};

#[derive(Clone)]
pub struct Helm {
    release: Arc<Release>,
    version: String,
    revision: u64,
    once: bool,
    facts: Used,
    inventory: StepInventory,
    standby: Standby,
    judge: Judge,
    turn: Turn,
}

impl Step for Helm {
    const FIGHT_REMEDY: &'static str =
        "stop whatever else changes the release, or hand it over with once = true";

    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        let ended = self.inventory.begin(context).await?;
        let snapshot = self.inventory.open(context, false).await?;
        let decision = self.weigh(context, &snapshot).await;
        self.inventory.time_refusals(context, ended, false);
        match decision {
            Err(Reason::Api(error)) if context.planning && error.is_forbidden() => {
                Ok(Decision::Holds(format!("not checked: {error}")))
            }
            decision => decision,
        }
    }
}

impl Helm {
    pub fn new(step: &str, table: &config::Helm, content: manifests::Release, facts: Used) -> Self {
        Self {
            version: content.recipe.digest(),
            revision: table.revision,
            once: table.once,
            facts,
            inventory: StepInventory::new(step),
            standby: Standby::default(),
            judge: Judge::new(&content.wanted, table.once),
            turn: Turn::default(),
            release: content.wanted,
        }
    }

    /// The change that stores the record, if that is due.
    fn store(&self, context: &StepContext, snapshot: &InventorySnapshot, record: &Record) -> Vec<Change> {
        Vec::from_iter(
            self.inventory
                .change(snapshot, record)
                .filter(|_| snapshot.unreadable.is_none() && !context.planning),
        )
    }

    async fn weigh(&self, context: &StepContext, snapshot: &InventorySnapshot) -> Result<Decision, Reason> {
        let (agent, mut record) =
            (context.own_name()?, snapshot.shared.as_deref().cloned().unwrap_or_default());
        if self.once && record.ever_complete {
            let what = format!("deployed once by {}, and left alone since", record.agent);
            return Ok(Decision::changes_or_holds(self.store(context, snapshot, &record), what));
        }
        let bid = self.inventory.bid(&agent, &self.version, self.revision, &record);
        let standing = record.standing(&bid);
        match standing {
            Standing::Wins => {
                record.put_in_force(&bid, &Bundle::default(), 0);
                // So a higher revision also takes the release back from whoever has changed it.
                record.complete = false;
            }
            Standing::InForce if self.inventory.was_shown.get() => {}
            _ => record.note_carried(&bid),
        }
        let stores = self.store(context, snapshot, &record);
        if !stores.is_empty() {
            return Ok(Decision::Changes(stores));
        }
        let query = self.revisions();
        let history = History::new(match context.trigger {
            Trigger::Written => context.relist(&query).await?,
            _ => context.watch(&query).await?,
        });
        if standing == Standing::StandsDown {
            let is_deployed = history.latest().is_some_and(|latest| latest.status == Status::Deployed);
            let missing =
                Vec::from_iter((!is_deployed).then(|| format!("a deployed {}", self.release.address())));
            return self.standby.judge(context, &record, self.revision, &missing).map(Decision::Holds);
        }
        self.keep(context, snapshot, record, history).await
    }

    async fn keep(
        &self,
        context: &StepContext,
        snapshot: &InventorySnapshot,
        mut record: Record,
        history: History,
    ) -> Result<Decision, Reason> {
        let (release, number) = (self.release.address(), history.latest().map_or(0, |latest| latest.number));
        let what = match self.judge.ask(context, &history, &record).await? {
            Verdict::Deploy(reasons) => {
                return self.propose(context, snapshot, history, Action::Deploy, reasons).await;
            }
            Verdict::Recover => {
                return self.propose(context, snapshot, history, Action::Recover, Vec::new()).await;
            }
            Verdict::Matches => {
                let adopted = history.latest().filter(|latest| !latest.is_ours());
                let chart = self.release.chart.digest.clone();
                record.adopted = adopted.map(|latest| Adopted { uid: latest.uid.clone(), chart });
                format!("{release} is deployed at revision {number}, with {} and these values", self.title())
            }
            Verdict::Left(diff) => {
                let remedy = match self.once {
                    true => "once = true leaves it".into(),
                    false => {
                        format!("set revision = {} to deploy this version", record.revision.saturating_add(1))
                    }
                };
                let warning = format!("revision {number} has another chart or other values; {remedy}");
                let what = format!("{release} is deployed; drift: {warning}");
                let note = Note { object: release.to_string(), diff, warning, is_drift: true };
                context.foresee(Vec::new(), vec![note]);
                what
            }
        };
        if !record.complete && !context.planning {
            self.confirm(context, &history).await?;
        }
        (record.complete, record.ever_complete) = (true, true);
        Ok(Decision::changes_or_holds(self.store(context, snapshot, &record), what))
    }

    /// The `helm` of the version before ours may be running, and not have stored its revision yet.
    async fn confirm(&self, context: &StepContext, history: &History) -> Result<(), Reason> {
        self.turn.wait(context, &self.release, true).await?;
        if History::new(context.relist(&self.revisions()).await?) != *history {
            context.recheck_in(Duration::from_secs(1));
            return Err(Obstacle::ReleaseMoved(self.release.address()).into());
        }
        Ok(())
    }

    fn revisions(&self) -> ListParams {
        Revision::query(&self.release.namespace, &self.release.name)
    }

    fn title(&self) -> String {
        self.release.chart.outline.title()
    }

    async fn propose(
        &self,
        context: &StepContext,
        snapshot: &InventorySnapshot,
        history: History,
        action: Action,
        reasons: Vec<String>,
    ) -> Result<Decision, Reason> {
        if let Some(cause) =
            snapshot.unreadable.as_ref().filter(|_| snapshot.is_damaged() || !context.planning)
        {
            return Err(self.inventory.unreadable(cause));
        }
        let lease = self.turn.wait(context, &self.release, context.trigger == Trigger::Written).await?;
        facts::confirm(context, &self.facts).await?;
        let (title, number) = (self.title(), history.next_number());
        let (reason, first, summary) = match history.last_good() {
            Some(_) => {
                ("Upgraded", format!("~ upgrade, as revision {number}"), format!("upgraded to {title}"))
            }
            None => (
                "Installed",
                format!("+ install {title}, as revision {number}"),
                format!("installed {title}"),
            ),
        };
        let (reason, diff, summary) = match action {
            Action::Deploy => {
                (reason, [vec![first], reasons].concat(), format!("{summary}, as revision {number}"))
            }
            Action::Recover => {
                let what = format!("revision {} failed, as its helm has ended", number.saturating_sub(1));
                ("Recovered", vec![format!("~ mark {what}"), first], format!("marked {what}"))
            }
        };
        let operation = Operation {
            action,
            release: self.release.clone(),
            history,
            record: (
                self.inventory.address.clone(),
                snapshot.stored.as_ref().map(|stored| stored.preconditions.clone()),
            ),
            lease,
            failure: self.judge.attempt(),
        };
        let write = Write::Release(operation.into());
        Ok(Decision::Changes(vec![Change {
            object: self.release.address(),
            reason,
            diff,
            summary,
            warning: None,
            write,
        }]))
    }
}
