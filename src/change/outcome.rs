//! What came of a write.

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    /// The object changed after the decision, which must be made again.
    Outdated,
    /// The change was read back.
    Shown,
    /// The write changed the object, but the change was gone when we looked.
    Undone,
    /// The server accepted the write and stored nothing.
    Ignored,
}
