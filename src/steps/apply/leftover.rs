//! An object that the record has and the manifests no longer do: is it pruned, left, or forgotten?

use std::rc::Rc;

use super::round::{Round, why_kept};
use super::survey::Sighting;
use crate::change::applied::Guard;
use crate::change::summary::Summary;
use crate::change::{Change, Write};
use crate::graph::Reason;
use crate::manifests::Key;
use crate::manifests::record::{Entry, Record, Stored};

pub enum Fate {
    Gone,
    /// It is someone else's now, so the record lets go of it.
    NotOurs,
    /// Another step of this agent has it, and has yet to record that.
    Moving,
    /// With the reason.
    Left(String),
    Deleted(Box<Change>),
}

pub struct Pruning<'a> {
    pub round: &'a Round<'a>,
    pub record: &'a Record,
    /// The name of this step's record.
    pub name: &'a str,
    pub others: &'a [Rc<Stored>],
    /// Why this agent deletes nothing, if so.
    pub bar: Option<String>,
}

/// The uid is missing or old if an agent was killed between creating the object and recording that.
fn is_ours(entry: &Entry, live: &Summary) -> bool {
    live.stamp.is_some() && (live.uid == entry.uid || entry.marks.contains(&live.mark))
}

impl Pruning<'_> {
    pub async fn fate(&self, key: &Key, entry: &Entry, sighting: &Sighting) -> Result<Fate, Reason> {
        if let Some(fate) = self.spared(key, entry, sighting, sighting.live.as_deref()) {
            return Ok(fate);
        }
        let Some(live) = self.round.context.read(&sighting.address).await? else { return Ok(Fate::Gone) };
        if let Some(fate) = self.spared(key, entry, sighting, Some(&Summary::of(&live))) {
            return Ok(fate);
        }
        Ok(match why_kept(key, &live) {
            Some(why) => Fate::Left(why.into()),
            None => Fate::Deleted(Box::new(Change {
                object: sighting.address.clone(),
                reason: "Pruned",
                diff: vec!["- delete, as the manifests no longer have it".into()],
                summary: "deleted, as the manifests no longer have it".into(),
                warning: None,
                write: Write::Delete { guard: Guard::of(&live), premise: self.round.premise.clone() },
            })),
        })
    }

    fn spared(&self, key: &Key, entry: &Entry, sighting: &Sighting, live: Option<&Summary>) -> Option<Fate> {
        let Some(live) = live.filter(|live| !live.is_terminating) else { return Some(Fate::Gone) };
        // One object can have two keys: under two groups, or with a namespace that its kind does not use.
        let holders = |record: &'_ Record| -> Vec<bool> {
            let same = record
                .objects
                .iter()
                .filter(|(other, held)| other.is_at(&sighting.address) || held.uid == live.uid);
            same.filter(|(_, held)| held.gone.is_none()).map(|(_, held)| held.is_wanted()).collect()
        };
        if !is_ours(entry, live) || holders(self.record).contains(&true) {
            return Some(Fate::NotOurs);
        }
        let mut rival = None;
        for other in self.others {
            match other.record.as_deref().map(holders) {
                Ok(held) if held.contains(&true) => return Some(Fate::NotOurs),
                Ok(held) if held.is_empty() => {}
                // Both have dropped it. One of the two lets go, so that the other can prune it.
                Ok(_) if self.bar.is_none() && *other.name < *self.name => return Some(Fate::NotOurs),
                Ok(_) => rival = Some(format!("the record {} has it too", other.name)),
                Err(_) => rival = Some(format!("the record {} cannot be read", other.name)),
            }
        }
        if self.round.configured.iter().any(|other| other.is_at(&sighting.address)) {
            return Some(Fate::Moving);
        }
        self.bar.clone().or(key.why_kept().map(str::to_owned)).or(rival).map(Fate::Left)
    }
}
