//! The commands, their output and their exit codes.

mod args;
mod check;
mod explain;
mod fleet;
mod hiding;
mod history;
mod images;
mod import;
mod manuals;
mod offline;
mod output;
mod plan;
mod push;
mod remote_status;
mod render;
mod rollout;
mod run;
mod status;
mod wait;

use std::process::ExitCode;

use clap::Parser;
use tracing::level_filters::LevelFilter;

use crate::input::{InputError, Place};
use crate::report::journal::{self, Kind};
use crate::thread;
use args::{Args, Command};
use output::{Exit, fail};

pub fn main() -> ExitCode {
    let args = Args::parse();
    let shows_secrets = args.command.shows_secrets();
    journal::init(args.debug_level().unwrap_or(LevelFilter::OFF));
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let exit = match builder.enable_all().thread_stack_size(thread::STACK_BYTES).build() {
        Ok(runtime) => {
            let result = tokio::task::LocalSet::new().block_on(&runtime, dispatch(args));
            // A name lookup or a credential plugin may hang, and must not delay the exit.
            runtime.shutdown_background();
            result.unwrap_or_else(|error| {
                journal::note(Kind::BadInput, &format!("error: {error}"));
                if let Some(whole) = error.withheld.filter(|_| shows_secrets) {
                    output::print(output::whole_message(whole.reveal()), Exit::BadInput);
                }
                Exit::BadInput
            })
        }
        Err(error) => fail(&format!("cannot start: {error}")),
    };
    journal::finish();
    ExitCode::from(exit as u8)
}

async fn dispatch(args: Args) -> Result<Exit, InputError> {
    args.debug_level()?;
    let flags = args.flags();
    match args.command {
        Command::Run { once, timeout } => run::run(&flags, once, timeout).await,
        Command::Plan { graph: true, .. } => plan::draw(&flags).await,
        Command::Import { inventory, extra_vars, list } => import::run(&inventory, &extra_vars, list),
        Command::Plan { json, exit_code, show_secrets, .. } => {
            let options = plan::Options { json, exit_code, show_secrets };
            if push::is_from_afar(&flags)? {
                push::plan_push(&flags, false, options).await
            } else {
                plan::run(&flags, options).await
            }
        }
        Command::Status { json, show_secrets, .. } => match flags.kubeconfig() {
            None => Ok(status::run(json, show_secrets)),
            Some(_) if show_secrets => Err(Place::named("--show-secrets").error(
                "those messages stay on the node; run status there, with no site and no --kubeconfig",
            )),
            Some(kubeconfig) => Ok(remote_status::run(&kubeconfig, flags.node_name.as_deref(), json).await),
        },
        Command::Explain { json, namespace, taint, .. } => {
            explain::run(&flags, json, namespace, &taint).await
        }
        Command::Render { step, show_secrets, .. } => {
            render::run(&flags, step.as_deref(), show_secrets).await
        }
        Command::Fleet { sites, json } => Ok(fleet::run(&flags, sites, json).await),
        Command::Push { allow_downgrade, change } if change.sites.is_empty() => {
            push::push(&flags, allow_downgrade, &change).await
        }
        Command::Push { allow_downgrade, change } => rollout::push(&flags, allow_downgrade, &change).await,
        Command::Rollback { to, change } if change.sites.is_empty() => {
            push::rollback(&flags, to, &change).await
        }
        Command::Rollback { to, change } => rollout::rollback(&flags, to, &change).await,
        Command::History { json, .. } => history::run(&flags, json).await,
        Command::Wait(command) => Ok(wait::run(&flags, &command).await),
        Command::Check(sites) => check::run(&flags, &sites.folders).await,
        Command::Images { sites, show_secrets } => images::run(&flags, &sites.folders, show_secrets).await,
        Command::Manuals { folder } => manuals::run(&folder),
    }
}
