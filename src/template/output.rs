//! A rendered template, and where each of its lines was written.

use std::ops::Range;

use minijinja::Value;

use crate::input::Place;

pub struct Output {
    pub text: String,
    /// Each piece's first line in `text`, where it was written, and whether its lines were copied as they are.
    pub(super) pieces: Vec<(usize, Place, bool)>,
    /// The parts of `text` that were copied.
    pub(super) literal: Vec<Range<usize>>,
    /// The value, if the template gave one and nothing else.
    pub(super) native: Option<Value>,
}

impl Output {
    /// Where a line of the text comes from.
    pub fn origin(&self, line: usize) -> Option<Place> {
        let after = self.pieces.partition_point(|(first, ..)| *first < line);
        let starts_here = self.pieces.get(after).filter(|(first, ..)| *first == line);
        let (first, place, is_copied) = starts_here.or(self.pieces.get(after.checked_sub(1)?))?;
        Some(place.line(place.line_number()? + if *is_copied { line - first } else { 0 }))
    }
}
