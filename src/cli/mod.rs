//! The commands, their output and their exit codes.

mod args;
mod check;
mod explain;
mod import;
mod manuals;
mod plan;
mod run;
mod status;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;
use std::rc::Rc;

use clap::Parser;

use crate::api::Identity;
use crate::cache::Cluster;
use crate::config::{Config, Flags};
use crate::graph::Graph;
use crate::input::{InputError, text};
use crate::manifests;
use crate::report::journal::{self, Kind};
use crate::steps;
use args::{Args, Command};

enum Exit {
    Done = 0,
    NotConverged = 1,
    BadInput = 2,
}

impl Exit {
    fn done_if(good: bool) -> Self {
        if good { Self::Done } else { Self::NotConverged }
    }
}

pub fn main() -> ExitCode {
    let args = Args::parse();
    journal::init();
    let exit = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let result = tokio::task::LocalSet::new().block_on(&runtime, dispatch(args));
            // A name lookup or a credential plugin may hang, and must not delay the exit.
            runtime.shutdown_background();
            result.unwrap_or_else(|error| {
                journal::note(Kind::BadInput, &format!("error: {error}"));
                Exit::BadInput
            })
        }
        Err(error) => fail(&format!("cannot start: {error}")),
    };
    ExitCode::from(exit as u8)
}

async fn dispatch(args: Args) -> Result<Exit, InputError> {
    let flags = args.flags();
    match args.command {
        Command::Run { once, timeout } => run::run(&flags, once, timeout).await,
        Command::Plan { graph: true, .. } => plan::draw(&flags),
        Command::Import { inventory, list } => import::run(&inventory, list),
        Command::Plan { json, .. } => plan::run(&flags, json).await,
        Command::Status { json } => Ok(status::run(json)),
        Command::Explain { json, namespace, taint } => explain::run(&flags, json, namespace, &taint).await,
        Command::Check => check::run(&flags),
        Command::Manuals { folder } => manuals::run(&folder),
    }
}

/// Reads and validates all input. Nothing has been sent to the cluster when this returns.
fn load(flags: &Flags) -> Result<(Config, Graph), InputError> {
    let config = Config::load(flags)?;
    let graph = steps::build(&config, manifests::load(&config)?)?;
    Ok((config, graph))
}

fn cluster(Config { settings, origins }: &Config) -> Rc<Cluster> {
    let given =
        |name: &str| Identity { name: name.to_owned(), origin: origins.of(&["node_name"]).to_string() };
    Cluster::new(settings.kubeconfig.as_deref(), settings.node_name.as_deref().map(given))
}

fn fail(message: &str) -> Exit {
    journal::note(Kind::NotConverged, message);
    Exit::NotConverged
}

/// Prints a result, a line at a time. Text from the cluster cannot steer the terminal.
fn print<T: AsRef<str>>(lines: impl IntoIterator<Item = T>, exit: Exit) -> Exit {
    emit(&text::join(lines.into_iter().map(|line| text::one_line(line.as_ref())), "\n"), exit)
}

fn print_json(value: &impl serde::Serialize, exit: Exit) -> Exit {
    match serde_json::to_string_pretty(value) {
        Ok(json) => emit(&json, exit),
        Err(error) => fail(&format!("cannot write the result: {error}")),
    }
}

fn emit(output: &str, exit: Exit) -> Exit {
    match writeln!(std::io::stdout(), "{output}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            fail(&format!("cannot write the result: {error}"))
        }
        _ => exit,
    }
}
