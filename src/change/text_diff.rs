//! The lines in which two texts differ.

use similar::{Algorithm, DiffTag, capture_diff_slices};

use crate::input::text;

const LINES_SHOWN: usize = 200;
const LINE_BYTES_SHOWN: usize = 400;
/// The search takes time in the square of this.
const LINES_COMPARED: usize = 2000;

/// Each has its sign and its number in its own text.
pub fn lines(before: &str, after: &str) -> Vec<String> {
    let [old, new] = [before, after].map(|text| Vec::from_iter(text.split_inclusive('\n')));
    let head = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    let rest = old.iter().skip(head).rev().zip(new.iter().skip(head).rev());
    let tail = rest.take_while(|(old, new)| old == new).count();
    let [old, new] = [&old, &new].map(|lines| lines.get(head..lines.len() - tail).unwrap_or_default());
    let hunks = if old.len().min(new.len()) > LINES_COMPARED {
        vec![(0..old.len(), 0..new.len())]
    } else {
        let operations = capture_diff_slices(Algorithm::Myers, old, new);
        let changes = operations.iter().filter(|operation| operation.tag() != DiffTag::Equal);
        changes.map(|operation| (operation.old_range(), operation.new_range())).collect()
    };
    let mut changed = hunks.into_iter().flat_map(|(removed, added)| {
        removed.map(|at| ('-', at, old.get(at))).chain(added.map(|at| ('+', at, new.get(at))))
    });
    let show = |(sign, at, line): (char, usize, Option<&&str>)| {
        let line = line.copied().unwrap_or_default();
        let (line, note) = line.strip_suffix('\n').map_or((line, " (no line end)"), |line| (line, ""));
        format!("{sign} {:4}: {}{note}", head + at + 1, text::clip(line, LINE_BYTES_SHOWN))
    };
    let mut lines = Vec::from_iter(changed.by_ref().take(LINES_SHOWN).map(show));
    let more = changed.count();
    lines.extend((more > 0).then(|| format!("~ and {}", text::count(more, "more line"))));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_between_two_changes_are_left_out() {
        assert_eq!(
            lines("a\nb\nc\nd\n", "new\na\nb\nd"),
            ["+    1: new", "-    3: c", "-    4: d", "+    4: d (no line end)"]
        );
    }

    #[test]
    fn a_long_diff_is_cut_and_counted() {
        let [before, after] =
            ["a", "b"].map(|word| String::from_iter((0..3000).map(|at| format!("{word}{at}\n"))));
        assert_eq!(lines(&before, &after)[LINES_SHOWN..], ["~ and 5800 more lines"]);
    }
}
