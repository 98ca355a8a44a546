//! Python's methods on text, lists and maps.

use std::sync::{Arc, Mutex, PoisonError};

use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};
use minijinja::{State, Value};
use minijinja_contrib::pycompat;

use super::arguments::{self, bind, check_size, integer_or, is_list, items, limit, only, pairs, text};
use super::{python, strings};
use crate::template::failure::{Result, refuse};
use crate::template::source::{CHAIN, MUTATORS};

pub fn call(state: &mut State, value: &Value, method: &str, args: &[Value]) -> Result<Value> {
    if method == CHAIN {
        let value = if value.is_undefined() { Value::from_pairs([("", ""); 0]) } else { value.clone() };
        return Ok(Value::from_object(Chain(value)));
    }
    let all = Vec::from_iter([value].into_iter().chain(args).cloned());
    if let Some(undefined) = all.iter().find(|value| value.is_undefined()) {
        return Ok(undefined.clone());
    }
    match (method, value.as_str()) {
        ("split" | "rsplit", Some(_)) => strings::split(&all, method == "rsplit"),
        ("replace", Some(whole)) => {
            let [old, new, count] = bind(args, ["old", "new", "count?"])?;
            strings::replace(whole, text(&old)?, text(&new)?, limit(&count)?)
        }
        ("format", Some(_)) => {
            strings::check_format(&all, '{')?;
            pycompat::unknown_method_callback(state, value, method, args)
        }
        ("join", Some(separator)) => {
            let parts = items(&only(args)?)?;
            let parts = parts.iter().map(text).collect::<Result<Vec<_>>>()?;
            check_size(parts.iter().map(|part| part.len() + separator.len()).sum())?;
            Ok(parts.join(separator).into())
        }
        ("removeprefix", Some(whole)) => Ok(whole.strip_prefix(text(&only(args)?)?).unwrap_or(whole).into()),
        ("removesuffix", Some(whole)) => Ok(whole.strip_suffix(text(&only(args)?)?).unwrap_or(whole).into()),
        ("title", Some(whole)) => {
            let words = whole.split_inclusive(|c: char| !c.is_lowercase() && !c.is_uppercase());
            Ok(String::from_iter(words.map(strings::capitalize)).into())
        }
        ("index", None) if is_list(value) => {
            let wanted = only(args)?;
            let at = items(value)?.iter().position(|item| *item == wanted);
            at.map(Value::from).ok_or_else(|| refuse("index: the list has no such item"))
        }
        (_, None) if MUTATORS.contains(&method) => match value.downcast_object_ref::<Owned>() {
            Some(owned) => owned.change(state, method, args),
            None => Err(refuse(format!(
                "{method} can change only a list or a map that this file has named with set"
            ))),
        },
        _ => pycompat::unknown_method_callback(state, value, method, args),
    }
}

#[derive(Debug)]
struct Chain(Value);

impl Object for Chain {
    fn get_value(self: &Arc<Self>, _: &Value) -> Option<Value> {
        Some(self.0.clone())
    }
}

/// Refuses a value so deep that the engine, which compares and frees by recursion, would run out of stack.
pub fn shallow(state: &State, value: Value) -> Result<Value> {
    fn check(state: &State, value: &Value, depth: usize) -> Result<()> {
        let inner = match value.kind() {
            ValueKind::Map => pairs(value)?.into_iter().flat_map(<[_; 2]>::from).collect(),
            _ if is_list(value) => items(value)?,
            _ => return Ok(()),
        };
        state.consume_fuel(1 + inner.len() as u64 / 32)?;
        inner.iter().try_for_each(|item| check(state, item, python::deeper(depth)?))
    }
    // A slice is a view of its list, which may be a view too.
    let value = if value.kind() == ValueKind::Iterable { items(&value)?.into() } else { value };
    check(state, &value, 0).map(|()| value)
}

pub fn own(value: Value) -> Value {
    match value.kind() {
        _ if value.downcast_object_ref::<Owned>().is_some() => value,
        ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => Value::from_object(Owned(value.into())),
        _ => value,
    }
}

/// A list or a map that changes in place. The engine's own never do.
#[derive(Debug)]
struct Owned(Mutex<Value>);

/// A copy with no [`Owned`] in it, so that none can come to hold itself.
fn frozen(state: &State, value: &Value, depth: usize) -> Result<Value> {
    state.consume_fuel(1)?;
    let copy = |value: &Value| frozen(state, value, python::deeper(depth)?);
    match value.kind() {
        ValueKind::Map => {
            let entries = pairs(value)?.into_iter().map(|(key, value)| Ok((copy(&key)?, copy(&value)?)));
            Ok(Value::from_pairs(entries.collect::<Result<Vec<_>>>()?))
        }
        _ if is_list(value) => items(value)?.iter().map(copy).collect(),
        _ => Ok(value.clone()),
    }
}

impl Owned {
    fn get(&self) -> Value {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn change(&self, state: &State, method: &str, args: &[Value]) -> Result<Value> {
        let before = self.get();
        let mut result = Value::from(());
        state.consume_fuel(before.len().unwrap_or_default() as u64 / 32)?;
        let after = match (method, is_list(&before)) {
            ("append", true) => [items(&before)?, vec![frozen(state, &only(args)?, 0)?]].concat().into(),
            ("extend", true) => [items(&before)?, items(&frozen(state, &only(args)?, 0)?)?].concat().into(),
            ("pop", true) => {
                let [index] = bind(args, ["index?"])?;
                let mut list = items(&before)?;
                let index = integer_or(&index, -1)?;
                let at = usize::try_from(if index < 0 { index + list.len() as i128 } else { index }).ok();
                let at = at.filter(|&at| at < list.len());
                result = list.remove(at.ok_or_else(|| refuse("pop: the list has no such item"))?);
                list.into()
            }
            ("update", false) => {
                let more =
                    args.iter().map(|map| pairs(&frozen(state, map, 0)?)).collect::<Result<Vec<_>>>()?;
                Value::from_pairs(pairs(&before)?.into_iter().chain(more.concat()))
            }
            ("pop", false) => {
                let [key, default] = bind(args, ["key", "default?"])?;
                let found = [before.get_item(&key)?, default].into_iter().find(|value| !value.is_undefined());
                result = found.ok_or_else(|| refuse("pop: the map has no such key"))?;
                Value::from_pairs(pairs(&before)?.into_iter().filter(|(other, _)| *other != key))
            }
            (_, is_list) => return Err(arguments::misfit(if is_list { "a map" } else { "a list" }, &before)),
        };
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = after;
        Ok(result)
    }
}

impl Object for Owned {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if is_list(&self.get()) { ObjectRepr::Seq } else { ObjectRepr::Map }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get().get_item(key).ok().filter(|value| !value.is_undefined())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(items(&self.get()).unwrap_or_default())
    }
}
