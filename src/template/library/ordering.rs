//! Python's order of values, and the filters that go by it. The engine would put any two in some order.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use minijinja::value::{Tuple, ValueKind};
use minijinja::{State, Value};

use super::arguments::{bind, given, is_list, is_number, items, kind, pairs, text_or};
use super::python::{self, Group};
use super::table::Table;
use crate::template::failure::{Result, refuse};

/// An item after what it is compared by.
type Keyed = (Value, Value);

pub const FILTERS: Table = &[
    ("sort", |state, args| {
        let [value, reverse, case, attribute] =
            bind(args, ["value", "reverse?", "case_sensitive?", "attribute?"])?;
        Ok(sorted(keyed(state, items(&value)?, &case, &attribute)?, reverse.is_true())?.into())
    }),
    ("dictsort", |state, args| {
        let [value, case, by, reverse] = bind(args, ["value", "case_sensitive?", "by?", "reverse?"])?;
        let side = ["key", "value"].iter().position(|side| text_or(&by, "key").ok() == Some(side));
        let side = side.ok_or_else(|| refuse("by must be key or value"))?;
        let entries = pairs(&value)?.into_iter().map(|(key, value)| Tuple::new(vec![key, value]).into());
        Ok(sorted(keyed(state, entries.collect(), &case, &side.into())?, reverse.is_true())?.into())
    }),
    ("groupby", group_by),
    ("min", |state, args| extreme(state, args, false)),
    ("max", |state, args| extreme(state, args, true)),
    ("unique", |state, args| {
        let [value, case, attribute] = bind(args, ["value", "case_sensitive?", "attribute?"])?;
        let all = keyed(state, items(&value)?, &case, &attribute)?;
        let mut seen = BTreeSet::new();
        Ok(all.into_iter().filter_map(|(key, item)| seen.insert(key).then_some(item)).collect())
    }),
];

pub fn order(one: &Value, other: &Value) -> Result<Ordering> {
    let number = |value: &Value| match value.kind() {
        ValueKind::Bool => Value::from(u8::from(value.is_true())),
        _ => value.clone(),
    };
    if is_list(one) && is_list(other) && one.is_tuple() == other.is_tuple() {
        let one = items(one)?;
        let other = items(other)?;
        let first = one.iter().zip(&other).find(|(one, other)| one != other);
        first.map_or(Ok(one.len().cmp(&other.len())), |(one, other)| order(one, other))
    } else if one.as_str().and(other.as_str()).is_some() || (is_number(one) && is_number(other)) {
        Ok(number(one).cmp(&number(other)))
    } else {
        Err(refuse(format!("{} and {} have no order", kind(one), kind(other))))
    }
}

/// What a path such as `a.0.b` leads to.
pub fn follow(state: &State, item: &Value, path: &str) -> Result<Value> {
    let found = path.split('.').try_fold(item.clone(), |item, key| {
        item.get_item(&key.parse::<u64>().map_or(key.into(), Value::from))
    });
    python::defined(state, found?)
}

/// `attribute` may have several paths, with commas between them.
fn keyed(state: &State, list: Vec<Value>, case_sensitive: &Value, attribute: &Value) -> Result<Vec<Keyed>> {
    state.consume_fuel(list.iter().map(|item| 1 + item.as_str().map_or(0, str::len) as u64 / 64).sum())?;
    let paths = given(attribute).map(python::str).transpose()?;
    let fold = |key: Value| match key.as_str() {
        Some(text) if !case_sensitive.is_true() => text.to_lowercase().into(),
        _ => key,
    };
    let key = |item: &Value| match &paths {
        Some(paths) => paths.split(',').map(|path| follow(state, item, path).map(fold)).collect(),
        None => Ok(fold(item.clone())),
    };
    list.into_iter().map(|item| Ok((key(&item)?, item))).collect()
}

/// A merge sort, as the library's cannot take a comparison that fails. Equal items keep their order.
fn sorted<T>(list: Vec<(Value, T)>, is_reversed: bool) -> Result<Vec<T>> {
    fn sort<T>(mut list: Vec<(Value, T)>, overtakes: Ordering) -> Result<Vec<(Value, T)>> {
        if list.len() < 2 {
            return Ok(list);
        }
        let mut later = sort(list.split_off(list.len() / 2), overtakes)?.into_iter().peekable();
        let mut merged = Vec::new();
        for entry in sort(list, overtakes)? {
            while later.peek().map(|(key, _)| order(key, &entry.0)).transpose()? == Some(overtakes) {
                merged.extend(later.next());
            }
            merged.push(entry);
        }
        Ok(merged.into_iter().chain(later).collect())
    }
    let overtakes = if is_reversed { Ordering::Greater } else { Ordering::Less };
    Ok(sort(list, overtakes)?.into_iter().map(|(_, item)| item).collect())
}

fn extreme(state: &State, args: &[Value], is_largest: bool) -> Result<Value> {
    let [value, case, attribute] = bind(args, ["value", "case_sensitive?", "attribute?"])?;
    let all = sorted(keyed(state, items(&value)?, &case, &attribute)?, is_largest)?;
    Ok(all.into_iter().next().unwrap_or_default())
}

fn group_by(state: &mut State, args: &[Value]) -> Result<Value> {
    // Ansible 2.19 takes a default, and fails on a missing attribute all the same.
    let [value, attribute, _, case] = bind(args, ["value", "attribute", "default?", "case_sensitive?"])?;
    let path = python::str(&attribute)?;
    let list = items(&value)?;
    let groupers = list.iter().map(|item| follow(state, item, &path)).collect::<Result<_>>()?;
    let keys = keyed(state, groupers, &case, &Value::UNDEFINED)?;
    let rows = keys.into_iter().zip(list).map(|((key, grouper), item)| (key.clone(), (key, grouper, item)));
    let rows = sorted(rows.collect(), false)?;
    let group = |rows: &[(Value, Value, Value)]| {
        let (_, grouper, _) = rows.first()?;
        let list = rows.iter().map(|(.., item)| item.clone()).collect();
        Some(Value::from_object(Group { grouper: grouper.clone(), list }))
    };
    Ok(rows.chunk_by(|(one, ..), (other, ..)| one == other).filter_map(group).collect())
}
