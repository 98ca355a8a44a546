//! One root cause, and what to do about it.

#[derive(Debug, Clone, PartialEq)]
pub struct Cause {
    /// Public: `docs/explain.md` lists them, and none may change.
    pub code: &'static str,
    /// The one that it is chiefly about comes first.
    pub objects: Vec<String>,
    /// It stays the same while the cause does, so it has no count of attempts and no age.
    pub text: String,
    pub remedy: String,
    /// The arguments of a kubectl command that shows more.
    pub command: Vec<String>,
    /// It may be no more than a start that is not over, or a leftover. A wait tells it, and `explain` does not.
    pub is_tentative: bool,
}

impl Cause {
    pub(super) fn new(code: &'static str, text: impl Into<String>, remedy: impl Into<String>) -> Self {
        let text = text.into();
        let remedy = remedy.into();
        Self { code, objects: Vec::new(), text, remedy, command: Vec::new(), is_tentative: false }
    }

    pub(super) fn tentative_if(self, is_tentative: bool) -> Self {
        Self { is_tentative, ..self }
    }

    pub(super) fn shown_by(self, command: &[&str]) -> Self {
        Self { command: command.iter().map(ToString::to_string).collect(), ..self }
    }
}
