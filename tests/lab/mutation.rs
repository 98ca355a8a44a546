//! Small seeded changes to a text.

use fastrand::Rng;

/// Apart from the target's own words, these are put in.
const ANYWHERE: [&str; 22] = [
    " ",
    "  ",
    "\t",
    "\n",
    "\r\n",
    "\r",
    "\0",
    "\u{a0}",
    "\u{85}",
    "\u{2028}",
    "\u{feff}",
    "é",
    "😀",
    "\\",
    "\"",
    "'",
    "0",
    "-1",
    "9223372036854775807",
    "18446744073709551616",
    "1e999",
    "#",
];

fn boundary(text: &str, rng: &mut Rng) -> usize {
    text.floor_char_boundary(rng.usize(..=text.len()))
}

/// A span of a few characters.
fn span(text: &str, rng: &mut Rng) -> std::ops::Range<usize> {
    let (start, most) = (boundary(text, rng), if rng.bool() { 1 } else { 30 });
    start..text.ceil_char_boundary(start + rng.usize(..=most))
}

/// `other` is a text to borrow from.
pub fn mutate(text: &str, other: &str, words: &[&str], rng: &mut Rng) -> String {
    let mut text = text.to_owned();
    for _ in 0..[1, 1, 2, 4, 8][rng.usize(..5)] {
        let (range, at) = (span(&text, rng), boundary(&text, rng));
        let word = if rng.u8(..3) == 0 { rng.choice(&ANYWHERE) } else { rng.choice(words) }.unwrap();
        match rng.u8(..12) {
            0 | 1 => text.replace_range(range, ""),
            2 | 3 => text.replace_range(range, word),
            4 => text.insert_str(at, &other[span(other, rng)]),
            5 => text.insert_str(range.start, &text[range].repeat([1, 2, 120][rng.usize(..3)])),
            6 => text.insert(at, rng.char('\0'..='\u{7f}')),
            7 if rng.u8(..4) == 0 => text.truncate(at),
            _ => text.insert_str(at, word),
        }
    }
    text.truncate(text.floor_char_boundary(4000));
    text
}
