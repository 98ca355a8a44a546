//! How a file lists its filters or tests.

use minijinja::{State, Value};

use crate::template::failure::Result;

/// The value that it is used on is the first argument.
pub type Function = fn(&mut State, &[Value]) -> Result<Value>;
pub type Table = &'static [(&'static str, Function)];

/// A row of a [`Table`] for one of the engine's own, which agrees with Jinja.
macro_rules! borrowed {
    ($name:literal, $function:path) => {
        ($name, |state, args| minijinja::Value::from_function($function).call(state, args))
    };
}
pub(super) use borrowed;
