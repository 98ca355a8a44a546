//! `-e`, as `ansible-playbook` takes it. These variables win over all of an inventory's.

use std::path::Path;

use serde_json::Value;

use super::source::LIMIT_MIB;
use super::vars::Vars;
use super::{python, var_files};
use crate::input::{Budget, InputError, Place, file};

/// A later one wins. No error quotes an argument, which may hold a password.
pub fn read(arguments: &[String]) -> Result<Vars, InputError> {
    let (mut vars, budget) = (Vars::default(), Budget::default());
    for (argument, number) in arguments.iter().zip(1..) {
        let place = Place::named(format!("-e number {number}"));
        vars.overlay(&match argument.strip_prefix('@').map(Path::new) {
            Some(path) => {
                let place = Place::file(path);
                let source = file::read(path, LIMIT_MIB).map_err(|error| place.error(error))?;
                if var_files::is_encrypted(&source) {
                    return Err(place.error("it is encrypted; give -e @<(ansible-vault view FILE)"));
                }
                var_files::parse(&source, &place, &budget)?
            }
            None if argument.starts_with(['{', '[']) => var_files::parse(argument, &place, &budget)?,
            None => pairs(argument).map_err(|cause| place.error(cause))?,
        });
    }
    Ok(vars)
}

/// Each value is text, whatever it looks like.
fn pairs(argument: &str) -> Result<Vars, &'static str> {
    if argument.contains('\u{a0}') {
        return Err("it has a no-break space; use plain spaces");
    }
    let mut vars = Vars::default();
    for word in python::split_without_comments(argument).ok_or("a quote is not closed")? {
        let (name, value) = word.split_once('=').ok_or("write KEY=VALUE, @FILE or JSON")?;
        vars.set(name, &Value::from(value));
    }
    Ok(vars)
}
