//! Filters on lists and maps, and those that choose between values.

use minijinja::value::{Tuple, ValueKind};
use minijinja::{Error, ErrorKind, State, Value, filters};

use super::arguments::{
    self, bind, check_size, flag, given, integer_or, is_list, items, limit, only, pairs, text_or,
};
use super::python;
use super::table::{Function, Table, borrowed};
use crate::template::failure::{Result, refuse};

/// A row for one of the engine's own that takes a list. The engine would take `None` for an empty one.
macro_rules! on_list {
    ($name:literal, $function:path) => {
        on_list!($name, $function, items)
    };
    ($name:literal, $function:path, $items:path) => {
        ($name, |state, args| {
            let list = Value::from($items(args.first().unwrap_or(&Value::UNDEFINED))?);
            let args = Vec::from_iter([list].into_iter().chain(args.iter().skip(1).cloned()));
            Value::from_function($function)
                .call(state, &args)
                .map_err(|error| name_unknown(error, $name, &args))
        })
    };
}

const DEFAULT: Function = |_, args| {
    let [value, default, boolean] = bind(args, ["value", "default_value?", "boolean?"])?;
    let default = if args.len() == 1 { "".into() } else { default };
    Ok(if value.is_undefined() || (boolean.is_true() && !value.is_true()) { default } else { value })
};

pub const FILTERS: Table = &[
    ("default", DEFAULT),
    ("d", DEFAULT),
    ("mandatory", |state, args| {
        bind(args, ["value", "msg?"]).and_then(|[value, _]| python::defined(state, value))
    }),
    ("ternary", |_, args| {
        let [value, yes, no, none] = bind(args, ["value", "true_val", "false_val", "none_val?"])?;
        Ok(match value.kind() {
            ValueKind::Undefined => value,
            ValueKind::None if given(&none).is_some() => none,
            _ if value.is_true() => yes,
            _ => no,
        })
    }),
    ("bool", |_, args| {
        let word = python::str(&only(args)?)?.to_lowercase();
        Ok((["yes", "on", "true", "1"].contains(&word.as_str()) || only(args)? == Value::from(1.0)).into())
    }),
    borrowed!("length", filters::length),
    borrowed!("count", filters::length),
    ("reverse", |_, args| match only(args)? {
        value if value.as_str().is_some() => value.reverse(),
        value => Ok(items(&value)?.into_iter().rev().collect()),
    }),
    on_list!("list", filters::list),
    on_list!("first", filters::first),
    on_list!("last", filters::last),
    on_list!("sum", filters::sum),
    on_list!("map", filters::map, items_if_true),
    on_list!("select", filters::select, items_if_true),
    on_list!("reject", filters::reject, items_if_true),
    on_list!("selectattr", filters::selectattr, items_if_true),
    on_list!("rejectattr", filters::rejectattr, items_if_true),
    ("zip", |_, args| {
        let lists = args.iter().map(items).collect::<Result<Vec<_>>>()?;
        let row = |at| lists.iter().map(|list| list.get(at).cloned()).collect::<Option<_>>().map(Tuple::new);
        Ok((0..).map_while(row).collect())
    }),
    ("product", product),
    ("extract", |_, args| {
        let [key, container, more] = bind(args, ["value", "container", "morekeys?"])?;
        let more = if is_list(&more) { items(&more)? } else { Vec::from_iter(given(&more).cloned()) };
        let step = |value: Value, key: Value| value.get_item(&key).unwrap_or_default();
        Ok([key].into_iter().chain(more).fold(container, step))
    }),
    ("union", |state, args| set_operation(state, args, |_, _| true)),
    ("intersect", |state, args| set_operation(state, args, |in_first, in_second| in_first && in_second)),
    ("difference", |state, args| set_operation(state, args, |_, in_second| !in_second)),
    ("flatten", |state, args| {
        let [value, levels, skip_nulls] = bind(args, ["value", "levels?", "skip_nulls?"])?;
        let mut flat = Vec::new();
        flatten(state, &value, (0, limit(&levels)?), flag(&skip_nulls, true), &mut flat).map(|()| flat.into())
    }),
    ("combine", combine),
    ("dict2items", |_, args| {
        let [value, key_name, value_name] = bind(args, ["value", "key_name?", "value_name?"])?;
        let names = [text_or(&key_name, "key")?, text_or(&value_name, "value")?];
        let item = |(key, value)| Value::from_pairs(names.into_iter().zip([key, value]));
        Ok(pairs(&value)?.into_iter().map(item).collect())
    }),
    ("items2dict", |_, args| {
        let [value, key_name, value_name] = bind(args, ["value", "key_name?", "value_name?"])?;
        let field = |item: &Value, name| {
            let found = item.get_attr(name).ok().filter(|found| !found.is_undefined());
            found.ok_or_else(|| refuse("an item lacks its key or its value"))
        };
        let key_name = text_or(&key_name, "key")?;
        let value_name = text_or(&value_name, "value")?;
        if !is_list(&value) {
            return Err(arguments::misfit("a list", &value));
        }
        let list = items(&value)?;
        let entries = list.iter().map(|item| Ok((field(item, key_name)?, field(item, value_name)?)));
        Ok(Value::from_pairs(entries.collect::<Result<Vec<_>>>()?))
    }),
];

/// Within `map` and `select`, the engine does not say which filter or test it lacks.
fn name_unknown(error: Error, filter: &str, args: &[Value]) -> Error {
    let kind = error.kind();
    let what = match kind {
        ErrorKind::UnknownFilter => "filter",
        ErrorKind::UnknownTest => "test",
        _ => return error,
    };
    let name = args.get(if filter.ends_with("attr") { 2 } else { 1 }).filter(|_| error.detail().is_none());
    name.map_or(error, |name| Error::new(kind, format!("{what} {name} is unknown")))
}

/// The function. It takes a map or a list of pairs, and then named values.
pub fn dict(args: &[Value]) -> Result<Value> {
    let pair = |item: &Value| {
        <[_; 2]>::try_from(items(item)?).map(Into::into).map_err(|_| arguments::misfit("a pair", item))
    };
    let mut entries = Vec::new();
    for argument in args {
        match argument.kind() {
            ValueKind::Undefined => return Ok(argument.clone()),
            ValueKind::Map => entries.extend(pairs(argument)?),
            _ => entries.extend(items(argument)?.iter().map(pair).collect::<Result<Vec<_>>>()?),
        }
    }
    Ok(Value::from_pairs(entries))
}

fn product(state: &mut State, args: &[Value]) -> Result<Value> {
    let (options, lists): (Vec<_>, Vec<_>) = args.iter().cloned().partition(Value::is_kwargs);
    let [repeat] = bind(&options, ["repeat?"])?;
    let repeat = usize::try_from(integer_or(&repeat, 1)?).map_err(|_| refuse("repeat is negative"))?;
    let lists = lists.iter().map(items).collect::<Result<Vec<_>>>()?;
    let mut rows = vec![Vec::new()];
    for (width, list) in lists.iter().cycle().take(lists.len().saturating_mul(repeat)).enumerate() {
        state.consume_fuel(1 + rows.len().saturating_mul(list.len()).saturating_mul(width + 1) as u64)?;
        let longer = |row: &Vec<Value>| {
            Vec::from_iter(list.iter().map(|item| [&row[..], std::slice::from_ref(item)].concat()))
        };
        rows = rows.iter().flat_map(longer).collect();
    }
    Ok(rows.into_iter().map(Tuple::new).collect())
}

fn items_if_true(value: &Value) -> Result<Vec<Value>> {
    if value.is_true() { items(value) } else { Ok(Vec::new()) }
}

/// Ansible's order is left to chance. Ours is that of the lists, so that all agents agree.
fn set_operation(state: &State, args: &[Value], keeps: fn(bool, bool) -> bool) -> Result<Value> {
    let [first, second] = bind(args, ["value", "other"])?;
    let first = items(&first)?;
    let second = items(&second)?;
    let mut result = Vec::new();
    for item in first.iter().chain(&second) {
        state.consume_fuel((first.len() + second.len()) as u64 / 64)?;
        if keeps(first.contains(item), second.contains(item)) && !result.contains(item) {
            result.push(item.clone());
        }
    }
    Ok(result.into())
}

/// `levels` has the depth so far, and the most.
fn flatten(
    state: &State,
    list: &Value,
    levels: (usize, Option<usize>),
    skips_nulls: bool,
    flat: &mut Vec<Value>,
) -> Result<()> {
    for item in items(list)? {
        state.consume_fuel(1)?;
        if is_list(&item) && levels.1.is_none_or(|most| levels.0 < most) {
            flatten(state, &item, (python::deeper(levels.0)?, levels.1), skips_nulls, flat)?;
        } else if !(skips_nulls && (item.is_none() || matches!(item.as_str(), Some("None" | "null")))) {
            flat.push(item);
        }
    }
    Ok(())
}

fn combine(state: &mut State, args: &[Value]) -> Result<Value> {
    let (options, terms): (Vec<_>, Vec<_>) = args.iter().cloned().partition(Value::is_kwargs);
    let [recursive, list_merge] = bind(&options, ["recursive?", "list_merge?"])?;
    let how = Merge { state, is_recursive: recursive.is_true(), lists: text_or(&list_merge, "replace")? };
    let mut maps = Vec::new();
    flatten(state, &terms.into(), (0, Some(1)), true, &mut maps)?;
    let last = maps.pop().unwrap_or_else(|| Value::from_pairs([("", ""); 0]));
    maps.iter().rev().try_fold(last, |high, low| how.maps(low, &high, 0))
}

struct Merge<'a> {
    state: &'a State<'a, 'a>,
    is_recursive: bool,
    lists: &'a str,
}

impl Merge<'_> {
    fn maps(&self, low: &Value, high: &Value, depth: usize) -> Result<Value> {
        let mut merged = pairs(low)?;
        for (key, new) in pairs(high)? {
            self.state.consume_fuel(1)?;
            let old = low.get_item(&key)?;
            let value = match (old.kind(), new.kind()) {
                _ if low == high => new,
                (ValueKind::Map, ValueKind::Map) if self.is_recursive => {
                    self.maps(&old, &new, python::deeper(depth)?)?
                }
                _ if is_list(&old) && is_list(&new) => self.lists(items(&old)?, items(&new)?)?,
                _ => new,
            };
            merged.push((key, value));
        }
        Ok(Value::from_pairs(merged))
    }

    fn lists(&self, mut old: Vec<Value>, new: Vec<Value>) -> Result<Value> {
        check_size((old.len() + new.len()) * 16)?;
        if self.lists.ends_with("_rp") {
            self.state.consume_fuel((old.len() * new.len()) as u64 / 64)?;
            old.retain(|item| !new.contains(item));
        }
        match self.lists {
            "replace" => Ok(new.into()),
            "keep" => Ok(old.into()),
            "append" | "append_rp" => Ok([old, new].concat().into()),
            "prepend" | "prepend_rp" => Ok([new, old].concat().into()),
            _ => Err(refuse("list_merge must be replace, keep, append, prepend, append_rp or prepend_rp")),
        }
    }
}
