//! nodestrap finishes and guards the bootstrap of a Kubernetes control-plane node.

// Input reaches almost everything here, and must never be able to cause a panic.
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing, clippy::print_stdout)
)]

mod ansible;
mod api;
mod cache;
mod change;
mod cli;
mod config;
mod explain;
mod graph;
mod input;
mod manifests;
mod report;
mod scheduling;
mod steps;

fn main() -> std::process::ExitCode {
    cli::main()
}
