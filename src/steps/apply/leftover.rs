//! An object that the record has and the manifests no longer do: is it pruned, left, or forgotten?

use std::collections::BTreeMap;
use std::rc::Rc;

use super::round::{Round, why_kept};
use super::survey::Sighting;
use crate::change::apply_request::Preconditions;
use crate::change::summary::Summary;
use crate::change::{Change, Write};
use crate::graph::Reason;
use crate::manifests::Key;
use crate::manifests::record::{Record, RecordEntry, Stored};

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

/// An entry of this step's record, or of the named other one.
type Holding<'a> = (Option<&'a str>, &'a Key, &'a RecordEntry);

pub struct Pruning<'a> {
    round: &'a Round<'a>,
    pub record: &'a Record,
    /// The name of this step's record.
    name: &'a str,
    agent: Rc<str>,
    /// Why this agent deletes nothing, if so.
    pub bar: Option<String>,
    /// By the object's name, for the names of leftovers.
    holdings: BTreeMap<&'a str, Vec<Holding<'a>>>,
    configured: BTreeMap<&'a str, Vec<&'a Key>>,
}

/// The uid is missing or old if an agent was killed between creating the object and recording that.
fn is_ours(entry: &RecordEntry, live: &Summary) -> bool {
    live.stamp.is_some() && (live.uid == entry.uid || entry.marks.contains(&live.mark))
}

impl<'a> Pruning<'a> {
    pub fn new(
        round: &'a Round<'a>,
        record: &'a Record,
        name: &'a str,
        others: &'a [Rc<Stored>],
        bar: Option<&str>,
    ) -> Result<Self, Reason> {
        let leftovers = record.objects.iter().filter(|(_, entry)| !entry.is_desired());
        let mut holdings = BTreeMap::from_iter(leftovers.map(|(key, _)| (key.name.as_str(), Vec::new())));
        let readable = others
            .iter()
            .filter_map(|other| Some((Some(other.name.as_str()), other.record.as_deref().ok()?)));
        for (holder, record) in readable.chain([(None, record)]) {
            for (key, entry) in record.objects.iter().filter(|(_, entry)| entry.gone.is_none()) {
                holdings.entry(&key.name).and_modify(|found| found.push((holder, key, entry)));
            }
        }
        let mut configured = BTreeMap::<_, Vec<_>>::new();
        for key in round.configured.iter().filter(|key| holdings.contains_key(key.name.as_str())) {
            configured.entry(key.name.as_str()).or_default().push(key);
        }
        let unreadable = others.iter().find(|other| other.record.is_err());
        let bar = bar
            .map(str::to_owned)
            .or(unreadable.map(|other| format!("the record {} cannot be read", other.name)));
        Ok(Self { round, record, name, agent: round.context.own_name()?, bar, holdings, configured })
    }

    pub async fn fate(&self, key: &Key, entry: &RecordEntry, sighting: &Sighting) -> Result<Fate, Reason> {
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
                write: Write::Delete {
                    preconditions: Preconditions::of(&live),
                    cache_precondition: self.round.cache_precondition.clone(),
                },
            })),
        })
    }

    fn spared(
        &self,
        key: &Key,
        entry: &RecordEntry,
        sighting: &Sighting,
        live: Option<&Summary>,
    ) -> Option<Fate> {
        let Some(live) = live.filter(|live| !live.is_terminating) else { return Some(Fate::Gone) };
        // One object can have two keys: under two groups, or with a namespace that its kind does not use.
        let holdings = self.holdings.get(key.name.as_str()).into_iter().flatten();
        let holdings =
            holdings.filter(|(_, other, held)| other.is_at(&sighting.address) || held.uid == live.uid);
        let mut configured = self.configured.get(key.name.as_str()).into_iter().flatten();
        let is_configured = configured.any(|other| other.is_at(&sighting.address));
        let bar = self.bar.clone().or_else(|| {
            (!self.record.lets_prune(&self.agent, entry))
                .then(|| "this agent did not carry the version that had it".into())
        });
        let mut rival = None;
        for &(holder, _, held) in holdings {
            match holder {
                _ if held.is_desired() && (holder.is_none() || is_configured) => return Some(Fate::NotOurs),
                // Both have dropped it. One of the two lets go, so that the other can prune it.
                Some(other) if !held.is_desired() && bar.is_none() && other < self.name => {
                    return Some(Fate::NotOurs);
                }
                Some(other) => rival = Some(format!("the record {other} has it too")),
                None => {}
            }
        }
        match () {
            () if !is_ours(entry, live) => Some(Fate::NotOurs),
            () if is_configured => Some(Fate::Moving),
            () => bar.or(key.why_kept().map(str::to_owned)).or(rival).map(Fate::Left),
        }
    }
}
