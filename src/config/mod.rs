//! Files, variables and flags, to one validated configuration.

mod conflicts;
mod data;
mod draft;
mod fault;
pub mod field;
mod flags;
mod jinja;
mod jsonpath;
mod layers;
mod listen;
mod resource_name;
#[cfg(test)]
mod schema;
mod settings;
mod size;
mod span;
mod tables;
mod texts;
mod typos;
mod validate;
mod version;

pub use draft::{Config, Draft, VarsFile};
pub use flags::Flags;
pub use jinja::{Evaluator, Rendered};
pub use jsonpath::{JsonPath, Mismatch};
pub use layers::Origins;
pub use resource_name::{ResourceName, Target};
pub use settings::{Health, Infra, Settings, Untaint};
pub use span::Span;
pub use tables::{Absent, Apply, Condition, Helm, NodeRule, ObjectName, Patch, StepName, Tolerate, Wait};
pub use texts::Texts;
pub use version::Version;
