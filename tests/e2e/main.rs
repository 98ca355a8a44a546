//! The built binary against real control planes. See docs/testing.md.

#[path = "../lab/mod.rs"]
mod lab;

mod bootstrap;
mod configuration;
mod first_boot;
mod infra;
mod tooling;
