//! Jinja templates and their variables, as Ansible renders them.

mod configuration;
mod explain;
pub mod facts;
mod failure;
mod files;
mod inputs;
mod library;
mod lookups;
mod output;
mod samples;
mod scope;
mod source;
mod tokens;
mod usage;
mod variables;

pub use configuration::configure;
pub use files::PlainText;
pub use inputs::Inputs;
pub use library::patterns::Substitution;
pub use library::yaml::manifest as to_yaml;
pub use output::Output;
pub use samples::Fault;
pub use scope::Scope;
pub use usage::Usage;
