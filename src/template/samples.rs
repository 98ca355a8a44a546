//! Whether a fault may be due to the samples that stand in for the cluster's facts.
//!
//! Such a fault is only a warning, as the real facts may not cause it. Any other fault is an error. We tell
//! the two apart by which tags use a fact, or a name that has been computed from one.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use minijinja::machinery::{Span, Token, tokenize};

use super::source::MUTATORS;
use super::tokens::{self, Tokens};
use crate::input::Place;

/// The kind of error that a rendering has ended with.
#[derive(Clone)]
pub enum Fault {
    /// The template has an unknown filter, test or function, or bad syntax.
    Unknown,
    /// The name is such as `site.mtu`.
    Undefined(String),
    /// An expression fails on the values that it has got.
    Value,
    /// The output is no YAML.
    Output,
    /// The output is YAML, and no object or patch.
    Content,
}

/// The texts that went into one rendering.
#[derive(Default)]
pub struct Sources {
    /// Each template file by its name. The first is the one that was rendered.
    pub files: Vec<(String, Arc<str>)>,
    /// Pairs of a variable's name and a template in its value.
    pub variables: Vec<(String, Arc<str>)>,
}

struct Tag {
    /// The name of its file or variable.
    source: String,
    is_in_variable: bool,
    lines: RangeInclusive<usize>,
    /// The statement, such as `if`. It is empty for `{{ }}`.
    keyword: String,
    names: BTreeSet<String>,
    /// The names that it may give a value.
    assigns: BTreeSet<String>,
    /// It has an `if`, `and`, `or`, `default` or `ternary`, so a part of it may not be used.
    is_conditional: bool,
    /// It has a filter, a call or a subscript.
    computes: bool,
    uses_fact: bool,
    /// Whether it is reached may depend on a fact.
    is_in_branch: bool,
    is_in_macro: bool,
}

impl Tag {
    fn new(source: &str, is_in_variable: bool, tokens: &Tokens) -> Self {
        let word =
            |token: &Token| if let Token::Ident(word) = token { Some((*word).to_owned()) } else { None };
        let words = |tokens: &Tokens| BTreeSet::from_iter(tokens.iter().filter_map(|(token, _)| word(token)));
        let keyword = match tokens {
            [(Token::BlockStart, _), (first, _), ..] => word(first).unwrap_or_default(),
            _ => String::new(),
        };
        let is_attribute = |pair: &&Tokens| matches!(pair, [(Token::Dot, _), _]);
        let pairs = tokens.windows(2).filter(|pair| !is_attribute(pair));
        let names = BTreeSet::from_iter(pairs.filter_map(|pair| word(&pair.last()?.0)));
        let has = |is_wanted: fn(&Token) -> bool| tokens.iter().any(|(token, _)| is_wanted(token));
        let has_any = |known: &[&str]| known.iter().any(|known| words(tokens).contains(*known));
        let targets = tokens.split(|(token, _)| matches!(token, Token::Assign | Token::Ident("in"))).next();
        let assigns = match keyword.as_str() {
            _ if has_any(&MUTATORS) => names.clone(),
            "with" | "macro" | "import" | "from" | "call" => names.clone(),
            "set" | "for" => words(targets.and_then(|targets| targets.get(2..)).unwrap_or_default()),
            _ => BTreeSet::new(),
        };
        let line = |token: Option<&(Token, Span)>| token.map_or(0, |(_, span)| span.end_line as usize);
        Self {
            source: source.into(),
            is_in_variable,
            lines: line(tokens.first())..=line(tokens.last()),
            is_conditional: keyword != "if" && has_any(&["if"])
                || has_any(&["and", "or", "default", "d", "ternary"]),
            computes: has(|token| matches!(token, Token::Pipe | Token::ParenOpen | Token::BracketOpen)),
            // We do not follow what a macro is given, what another file defines, what a block captures, or which variable
            // is looked up. So we assume that those use a fact.
            uses_fact: ["macro", "import", "from"].contains(&keyword.as_str())
                || has(|token| matches!(token, Token::Str("vars" | "ansible.builtin.vars")))
                || (keyword == "set" && !has(|token| matches!(token, Token::Assign))),
            keyword,
            names,
            assigns,
            is_in_branch: false,
            is_in_macro: false,
        }
    }

    fn is_branch(&self) -> bool {
        self.is_in_branch || (self.uses_fact && self.is_conditional)
    }
}

/// Marks the tags that depend on a fact, and returns the names that do.
fn follow_facts(tags: &mut [Tag]) -> BTreeSet<String> {
    let mut derived = BTreeSet::from(["cluster".to_owned()]);
    loop {
        let known = derived.len();
        // For each open block: whether a fact decides about it, and whether it is a macro.
        let mut blocks: Vec<(bool, bool)> = Vec::new();
        for tag in tags.iter_mut() {
            tag.uses_fact |= !tag.names.is_disjoint(&derived);
            tag.is_in_branch = blocks.iter().any(|(is_decided, _)| *is_decided);
            tag.is_in_macro = blocks.iter().any(|(_, is_macro)| *is_macro);
            match tag.keyword.as_str() {
                "if" | "for" => blocks.push((tag.uses_fact, false)),
                "elif" if let Some((is_decided, _)) = blocks.last_mut() => *is_decided |= tag.uses_fact,
                "macro" => blocks.push((false, true)),
                "endif" | "endfor" | "endmacro" => drop(blocks.pop()),
                _ => {}
            }
            if tag.uses_fact || tag.is_in_branch {
                derived.extend(tag.assigns.iter().cloned());
                derived.extend(tag.is_in_variable.then(|| tag.source.clone()));
            }
        }
        if derived.len() == known {
            return derived;
        }
    }
}

impl Sources {
    pub fn may_blame_sample(&self, fault: &Fault, place: &Place) -> bool {
        let all =
            self.files.iter().map(|file| (file, false)).chain(self.variables.iter().map(|text| (text, true)));
        let mut tags = Vec::new();
        for ((name, text), is_in_variable) in all {
            let tokens = Vec::from_iter(tokenize(text, false, Default::default()).map_while(Result::ok));
            tags.extend(tokens::tags(&tokens).map(|tag| Tag::new(name, is_in_variable, tag)));
        }
        let derived = follow_facts(&mut tags);
        let is_here = |tag: &&Tag| {
            !tag.is_in_variable
                && tag.lines.clone().any(|line| Place::named(&tag.source).line(line) == *place)
        };
        let here = Vec::from_iter(tags.iter().filter(is_here));
        // We do not know from where a macro, a variable or another file was reached.
        let is_in_body =
            |tag: &&Tag| !tag.is_in_macro && self.files.first().is_some_and(|(name, _)| *name == tag.source);
        let has_branches = tags.iter().any(Tag::is_branch);
        let is_in_branch = match !here.is_empty() && here.iter().all(is_in_body) {
            true => here.iter().any(|tag| tag.is_branch()),
            false => has_branches,
        };
        match fault {
            Fault::Unknown => is_in_branch,
            Fault::Undefined(name) => {
                is_in_branch || name.split('.').next().is_some_and(|root| derived.contains(root))
            }
            Fault::Value => is_in_branch || here.is_empty() || here.iter().any(|tag| tag.uses_fact),
            Fault::Output => has_branches || here.iter().any(|tag| tag.uses_fact),
            Fault::Content => has_branches || tags.iter().any(|tag| tag.uses_fact && tag.computes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_on_the_second_line_is_blamed_on_a_sample_only_if_a_fact_leads_there() {
        let gone = || Fault::Undefined("gone".into());
        for (text, fault, is_blamed) in [
            ("{{ cluster.version }}\n{{ gone }}", gone(), false),
            ("\n{{ cluster.version ~ gone }}", gone(), false),
            ("\n{{ cluster.version | nosuch }}", Fault::Unknown, false),
            ("{% if cluster.version %}{% endif %}\n{{ gone }}", gone(), false),
            ("{% if a %}{% elif cluster.version %}{% else %}\n{{ gone }}{% endif %}", gone(), true),
            ("\n{{ gone if cluster.version else 1 }}", gone(), true),
            ("{% if cluster.version %}{% set gone = 1 %}{% endif %}\n{{ gone }}", gone(), true),
            ("{% set a = subnet %}{% for b in a %}\n{{ gone }}{% endfor %}", gone(), true),
            ("{% set a = subnet %}\n{{ a | nthhost(70000) }}", Fault::Value, true),
            ("{{ subnet }}\n{{ site.cluster + 1 }}", Fault::Value, false),
            ("{{ subnet }}\na: b: c", Fault::Output, false),
            ("{{ subnet }}", Fault::Content, false),
            ("{{ subnet | ipv6 }}", Fault::Content, true),
        ] {
            let variables = vec![("subnet".into(), "{{ cluster.pod_subnet }}".into())];
            let sources = Sources { files: vec![("t".into(), text.into())], variables };
            assert_eq!(sources.may_blame_sample(&fault, &Place::named("t").line(2)), is_blamed, "{text}");
        }
    }
}
