//! Showing text that comes from outside, safely.

use std::fmt::Display;

fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes whatever could end a line or steer a terminal.
pub fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

/// The same JSON, safe for a terminal. JSON itself escapes only the characters below a space.
pub fn safe_json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if c != '\n' && is_unsafe(c) {
            safe.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Cuts `text` to at most `bytes`, marking the cut.
pub fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    let (kept, _) = text.split_at(text.floor_char_boundary(bytes.saturating_sub(3)));
    format!("{kept}...")
}

pub fn non_empty(text: impl Into<String>) -> Option<String> {
    Some(text.into()).filter(|text| !text.is_empty())
}

/// Joins the first few items and counts the rest, so that a large cluster still gives one line.
pub fn some_of<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter();
    let shown = join(items.by_ref().take(SHOWN), separator);
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

pub fn join<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// If `message` matches `pattern`, gives `template` with each `$1` filled in from the match.
pub fn rewrite(message: &str, pattern: &str, template: &str) -> Option<String> {
    let found = fancy_regex::Regex::new(pattern).ok()?.captures(message).ok()??;
    let mut rewritten = String::new();
    found.expand(template, &mut rewritten);
    Some(rewritten)
}

/// `1 node`, `2 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A short stable fingerprint. It is stored on cluster objects, so the method must not change.
pub fn fingerprint(content: &(impl AsRef<[u8]> + ?Sized)) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, content.as_ref());
    digest.as_ref().iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_line_leaves_no_line_break_or_escape_code() {
        assert_eq!(one_line("é\nREADY=1\r\u{1b}[2J\u{85}\u{2028}"), r"é\nREADY=1\r\u{1b}[2J\u{85}\u{2028}");
    }

    #[test]
    fn safe_json_has_the_same_value_and_no_escape_code() {
        let value = serde_json::json!(["é\n\u{1b}[2J\u{7f}\u{9b}2J\u{202e}"]);
        let safe = safe_json(&serde_json::to_string_pretty(&value).unwrap());
        assert_eq!(safe.lines().nth(1), Some(r#"  "é\n\u001b[2J\u007f\u009b2J\u202e""#));
        assert_eq!(safe.parse::<serde_json::Value>().unwrap(), value);
    }

    #[test]
    fn clip_cuts_between_characters() {
        assert_eq!(clip("ééééé", 8), "éé...");
        assert_eq!(clip("short", 5), "short");
    }

    #[test]
    fn a_long_list_is_counted() {
        assert_eq!(some_of(1..=11, ","), "1,2,3,4,5,6,7,8 and 3 more");
    }

    #[test]
    fn the_fingerprint_is_the_start_of_sha256() {
        assert_eq!(fingerprint("abc"), "ba7816bf8f01cfea");
    }
}
