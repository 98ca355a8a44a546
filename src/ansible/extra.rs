//! `-e`, as `ansible-playbook` takes it. These variables win over all of an inventory's.

use std::path::Path;

use serde_json::Value;

use super::vars::Vars;
use super::{source, var_files};
use crate::input::{Budget, InputError, Place};

/// A later one wins. No error quotes an argument, which may hold a password.
pub fn read(arguments: &[String]) -> Result<Vars, InputError> {
    let mut vars = Vars::default();
    let budget = Budget::default();
    for (argument, number) in arguments.iter().zip(1..) {
        let place = Place::named(format!("-e number {number}"));
        vars.overlay(&match argument.strip_prefix('@').map(Path::new) {
            Some(path) => {
                let place = Place::file(path);
                let source = source::read(path)?;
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
    for word in words(argument).ok_or("a quote or a template is not closed")? {
        let (name, value) = word.split_once('=').ok_or("write KEY=VALUE, @FILE or JSON")?;
        let unquoted = ['"', '\''].iter().find_map(|&quote| value.strip_prefix(quote)?.strip_suffix(quote));
        vars.set(name, &Value::from(unquoted.unwrap_or(value)));
    }
    Ok(vars)
}

/// Unlike a shell, Ansible leaves the quotes in a word, and does not split a template.
fn words(argument: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut word = String::new();
    let mut quote = None;
    let mut templates = 0_usize;
    let mut last = ' ';
    for c in argument.chars() {
        match (last, c) {
            ('\\', '"' | '\'') => drop(word.pop()),
            (_, '"' | '\'') if quote.is_none_or(|open| open == c) => quote = quote.xor(Some(c)),
            ('{', '{' | '%' | '#') => templates += 1,
            ('}' | '%' | '#', '}') => templates = templates.saturating_sub(1),
            _ => {}
        }
        match c {
            ' ' | '\n' if quote.is_none() && templates == 0 => words.push(std::mem::take(&mut word)),
            _ => word.push(c),
        }
        last = c;
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    (quote.is_none() && templates == 0).then_some(words)
}

#[test]
fn words_keep_their_quotes_and_their_templates() {
    let found = words(r#"a={'b':'c d'}  e={{ f | g }} h="i \" j" k=l#m"#).unwrap();
    assert_eq!(found, ["a={'b':'c d'}", "e={{ f | g }}", r#"h="i " j""#, "k=l#m"]);
}
