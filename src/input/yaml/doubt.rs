//! Scalars that do not mean what they seem to, or that our parser would read otherwise than the tools' own.

use granit_parser::ScalarStyle;

const NO_BREAK_SPACE: char = '\u{a0}';
/// They end a line in YAML 1.1, and not in 1.2.
pub const OLD_BREAKS: [char; 3] = ['\u{85}', '\u{2028}', '\u{2029}'];
pub const OLD_BREAK: &str = "U+0085, U+2028 and U+2029 may or may not end a line; remove it, or write it as \
    \\N, \\L or \\P in double quotes";

/// For text that holds no scalar: where a line of it is in doubt, and why.
pub fn in_gap(gap: &str) -> Option<(usize, &'static str)> {
    if gap.is_ascii() && !gap.contains('&') {
        return None;
    }
    let mut end = 0;
    gap.split_inclusive('\n').find_map(|line| {
        end += line.len();
        let (marks, comment) = line.split_once('#').unwrap_or((line, ""));
        let is_live = |rest: &str| rest.trim_start().starts_with(|c| c != '#');
        let is_odd_anchor = |word: &str| word.starts_with('&') && word.contains([':', '?', '%', '@', '`']);
        let cause = if comment.split(OLD_BREAKS).skip(1).any(is_live) {
            OLD_BREAK
        } else if marks.split([' ', '\t', '[', '{', ',']).any(is_odd_anchor) {
            "an anchor's name may have only letters, digits, - and _; text that starts with & needs quotes"
        } else {
            return None;
        };
        Some((end - line.len(), cause))
    })
}

/// A scalar as it stands in the file.
pub struct Typed<'a> {
    pub text: &'a str,
    pub style: ScalarStyle,
    pub after: &'a str,
    pub is_in_brackets: bool,
}

impl Typed<'_> {
    pub fn doubt(&self) -> Option<&'static str> {
        let is_plain = self.style == ScalarStyle::Plain;
        let has_loose_colon =
            self.after.strip_prefix(':').is_some_and(|rest| rest.starts_with([',', ']', '}']));
        let is_ascii = self.text.is_ascii();
        if !is_ascii && self.has_old_break() {
            Some(OLD_BREAK)
        } else if !is_ascii && is_plain && self.has_false_space() {
            Some(
                "a no-break space stands where YAML needs a plain one; replace it, or put the text in quotes",
            )
        } else if is_plain && self.is_in_brackets && (has_loose_colon || self.text.starts_with('?')) {
            Some("within brackets, text that starts with ? or ends with : needs quotes")
        } else {
            None
        }
    }

    /// In quotes, and between two other characters, the last two read alike in both versions.
    fn has_old_break(&self) -> bool {
        let is_quoted = matches!(self.style, ScalarStyle::SingleQuoted | ScalarStyle::DoubleQuoted);
        self.text.match_indices(OLD_BREAKS).any(|(at, found)| {
            let before = self.text.split_at(at).0;
            let after = self.text.split_at(at + found.len()).1;
            !is_quoted
                || found == "\u{85}"
                || before.ends_with([' ', '\t', '\n'])
                || after.starts_with(char::is_whitespace)
        })
    }

    /// Whether a no-break space looks like an indent, or follows `-`, `key:` or a single word. One within a
    /// sentence is meant.
    fn has_false_space(&self) -> bool {
        let Some((before, after)) = self.text.split_once(NO_BREAK_SPACE) else { return false };
        let after = after.trim_start();
        let is_mark = matches!(before, "" | "-" | "---") || before.ends_with(':');
        !before.trim_end().contains(' ') && (is_mark || after.is_empty() || after.starts_with('#'))
    }
}
