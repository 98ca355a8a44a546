//! The built binary against real control planes. See docs/testing.md.

#[path = "../lab/mod.rs"]
mod lab;

mod bootstrap;
mod configuration;
mod faults;
mod first_boot;
mod infra;
mod load;
mod rivals;
mod service;
mod tooling;
