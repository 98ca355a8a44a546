//! Puts back the newlines that Helm 4 drops on the way to a post-renderer.
//!
//! It trims each document before it parses it. So a block of text that ends a document, such as a script in a ConfigMap, loses its
//! last newline. A rendering with no post-renderer shows which objects had one.

use std::collections::BTreeSet;

use super::key::Key;
use super::rendering;
use crate::input::{Place, text};

/// The objects that end with a block of text which keeps its last newline.
#[derive(Clone, Default)]
pub struct FinalNewlines(BTreeSet<Key>);

impl FinalNewlines {
    /// Whether any document of what the post-renderer got may have lost one.
    pub fn may_be_lost(relayed: &str) -> bool {
        rendering::documents(relayed).any(|document| with_newline(document).is_some())
    }

    /// `plain` has gone through no post-renderer.
    pub fn of(plain: &str, namespace: &str) -> Self {
        let keeps_newline =
            |document: &&str| final_block(document).is_some_and(|(_, indicator)| !indicator.contains('-'));
        Self(
            rendering::documents(plain)
                .filter(keeps_newline)
                .filter_map(|document| last_key(document, namespace))
                .collect(),
        )
    }

    pub fn restore(&self, relayed: &str, namespace: &str) -> String {
        let restore = |document: &str| {
            let had_newline =
                |_: &String| last_key(document, namespace).is_some_and(|key| self.0.contains(&key));
            with_newline(document).filter(had_newline).unwrap_or_else(|| document.into())
        };
        text::join(rendering::documents(relayed).map(restore), "\n---")
    }
}

fn last_key(document: &str, namespace: &str) -> Option<Key> {
    Some(rendering::objects(document, namespace, &Place::named("the chart"))?.last()?.key())
}

/// The document with a newline added to its last text. It is `None` unless that text spans lines and lacks one.
fn with_newline(document: &str) -> Option<String> {
    if let Some((number, indicator)) = final_block(document) {
        let mut lines = Vec::from_iter(document.lines());
        let header = lines.get_mut(number).filter(|_| indicator.ends_with('-'))?;
        *header = header.trim_end().strip_suffix('-')?;
        return Some(lines.join("\n"));
    }
    // Helm quotes a text that has a space at the end of a line.
    let open = document.trim_end().strip_suffix('"')?;
    (open.lines().last()?.contains("\\n") && !open.ends_with("\\n")).then(|| format!("{open}\\n\""))
}

/// The block that the document ends with: the number of its header's line, and its indicator, such as `|-`.
fn final_block(document: &str) -> Option<(usize, &str)> {
    let indent = |line: &str, blanks: &[char]| line.len() - line.trim_start_matches(blanks).len();
    let mut found = None;
    let mut least_indent_below = usize::MAX;
    let lines = Vec::from_iter(document.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()));
    for (number, line) in lines.into_iter().rev() {
        let (before, indicator) = line.trim_end().rsplit_once(' ').unwrap_or_default();
        let is_indicator = indicator
            .strip_prefix(['|', '>'])
            .is_some_and(|rest| rest.chars().all(|c| "+-123456789".contains(c)));
        let own_indent = match before.chars().last() {
            Some(':') => indent(line, &[' ', '-']),
            Some('-') => indent(line, &[' ']),
            _ => usize::MAX,
        };
        // The text itself may have a line that looks like a header, so the outermost one counts.
        if is_indicator && own_indent < least_indent_below {
            found = Some((number, indicator));
        }
        least_indent_below = least_indent_below.min(indent(line, &[' ']));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_final_text_that_had_a_newline_gets_it_back() {
        let object = |end: &str| format!("apiVersion: v1\nkind: X\nmetadata: {{name: a}}\nspec:\n  {end}");
        for (plain, relayed, restored) in [
            ("t: |\n    a\n", "t: |-\n    a", "t: |\n    a"),
            ("t: |-\n    a\n", "t: |-\n    a", "t: |-\n    a"),
            ("t: |\n    a\n", "t: |\n    a", "t: |\n    a"),
            ("t: |\n    u: |-\n      a\n", "t: |-\n    u: |-\n      a", "t: |\n    u: |-\n      a"),
            ("l:\n  - >\n    a\n", "l:\n  - >-\n    a", "l:\n  - >\n    a"),
            (
                "l:\n  - t: |\n      a\n    u: b\n",
                "l:\n  - t: |-\n      a\n    u: b",
                "l:\n  - t: |-\n      a\n    u: b",
            ),
            ("t: |\n    a \n    b\n", "t: \"a \\nb\"", "t: \"a \\nb\\n\""),
        ] {
            let newlines = FinalNewlines::of(&object(plain), "default");
            assert_eq!(newlines.restore(&object(relayed), "default"), object(restored), "{plain}");
        }
    }
}
