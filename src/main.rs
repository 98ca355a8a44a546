//! nodestrap finishes and guards the bootstrap of a Kubernetes control-plane node.

// Input reaches almost everything here, and must never be able to cause a panic.
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing, clippy::print_stdout)
)]

mod ansible;
mod cli;
mod cluster;
mod config;
mod explain;
mod graph;
mod report;
mod scheduling;
mod steps;
mod text;
mod yaml;

fn main() -> std::process::ExitCode {
    cli::main()
}
