//! nodestrap finishes and guards the bootstrap of a Kubernetes control-plane node.

// Input reaches almost everything here, and must never be able to cause a panic.
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing, clippy::print_stdout)
)]
// Time and chance enter through `clock` and `random` alone, or the simulation could not replay a seed.
#![cfg_attr(not(test), deny(clippy::disallowed_methods))]

mod ansible;
mod api;
mod cache;
mod change;
mod cli;
mod clock;
mod config;
mod diagnosis;
mod explain;
mod fleet;
#[cfg(test)]
#[path = "../tests/fuzz/mod.rs"]
mod fuzz;
mod graph;
mod health;
mod helm;
mod input;
mod loader;
mod manifests;
mod program;
mod push;
mod random;
mod report;
mod rollout;
mod scheduling;
#[cfg(test)]
#[path = "../tests/simulation/mod.rs"]
mod simulation;
mod site;
mod steps;
mod template;
mod thread;

fn main() -> std::process::ExitCode {
    program::launch().or_else(helm::relay).unwrap_or_else(cli::main)
}
