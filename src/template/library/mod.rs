//! The filters, tests and methods that templates can use. `docs/templates.md` lists them.

pub mod arguments;
mod checks;
mod data;
mod hashes;
mod methods;
mod network;
mod numbers;
mod operators;
mod ordering;
pub mod patterns;
pub mod python;
mod strings;
mod table;
pub mod yaml;

use std::sync::LazyLock;

use minijinja::value::{Rest, ValueOrKwargs};
use minijinja::{Environment, State, UndefinedBehavior, Value, functions};

use super::failure::{Result, is_own, refuse};
use super::source::{OWN, SHALLOW};
use super::tokens::{CALCULATE_FILTER, COMPARE_FILTER};
use table::Function;

/// Macros and includes. The engine counts several levels for each.
const RECURSION_LIMIT: usize = 150;
/// The others give an undefined value back, so that a `default` further on still catches it.
const TAKE_UNDEFINED: [&str; 6] = ["default", "d", "mandatory", "ternary", "defined", "undefined"];

pub fn engine<'a>() -> Environment<'a> {
    static ENGINE: LazyLock<Environment> = LazyLock::new(build);
    ENGINE.clone()
}

fn build() -> Environment<'static> {
    let mut engine = Environment::empty();
    engine.set_undefined_behavior(UndefinedBehavior::Strict);
    // Only then does an error name what was undefined.
    engine.set_debug(true);
    engine.set_recursion_limit(RECURSION_LIMIT);
    engine.set_unknown_method_callback(methods::call);
    engine.add_function("range", functions::range);
    engine.add_function("dict", |args: Rest<ValueOrKwargs>| data::dict(&args.into_values()));
    engine.add_function("namespace", functions::namespace);
    engine.add_filter(CALCULATE_FILTER, operators::calculate);
    engine.add_filter(COMPARE_FILTER, operators::compare);
    engine.add_filter(OWN, methods::own);
    engine.add_filter(SHALLOW, methods::shallow);
    let collections = [
        ("ansible.builtin", strings::FILTERS),
        ("ansible.builtin", patterns::FILTERS),
        ("ansible.builtin", data::FILTERS),
        ("ansible.builtin", hashes::FILTERS),
        ("ansible.builtin", numbers::FILTERS),
        ("ansible.builtin", ordering::FILTERS),
        ("ansible.builtin", yaml::FILTERS),
        ("ansible.utils", network::FILTERS),
        ("ansible.netcommon", network::FILTERS),
    ];
    for (collection, table) in collections {
        for &(name, function) in table {
            for alias in [name.into(), format!("{collection}.{name}")] {
                engine.add_filter(alias, move |state: &mut State, args: Rest<ValueOrKwargs>| {
                    call(name, function, state, &args.into_values())
                });
            }
        }
    }
    for &(name, function) in checks::TESTS {
        for alias in [name.into(), format!("ansible.builtin.{name}")] {
            engine.add_test(alias, move |state: &mut State, args: Rest<ValueOrKwargs>| {
                let result = call(name, function, state, &args.into_values())?;
                python::defined(state, result).map(|result| result.is_true())
            });
        }
    }
    engine
}

fn call(name: &str, function: Function, state: &mut State, args: &[Value]) -> Result<Value> {
    match args.iter().find(|value| value.is_undefined()) {
        Some(undefined) if !TAKE_UNDEFINED.contains(&name) => Ok(undefined.clone()),
        _ => function(state, args).map_err(|error| match error.detail() {
            Some(detail) if is_own(&error) => refuse(format!("{name}: {detail}")),
            _ => error,
        }),
    }
}
