//! `nodestrap status`.

use super::output::{self, Exit};
use crate::report::journal::{self, Kind};
use crate::report::status;

pub fn run(json: bool, show_secrets: bool) -> Exit {
    let mut status = status::read();
    if show_secrets && let Err(error) = status.add_messages() {
        journal::note(Kind::BadInput, &format!("error: --show-secrets needs root: {error}"));
        return Exit::BadInput;
    }
    let exit = Exit::done_if(status.ready);
    if json {
        return output::print_json(&status, exit);
    }
    let mut lines = vec![status.summary.clone()];
    if let Some(width) = status.steps.iter().map(|step| step.name.len()).max() {
        let row = |[name, state, since, reason]: [&str; 4]| {
            format!("{name:width$}  {state:9}  {since:20}  {reason}").trim_end().to_owned()
        };
        lines.extend([String::new(), row(["STEP", "STATE", "SINCE", "REASON"])]);
        for step in &status.steps {
            lines.push(row([&step.name, step.state.word(), &step.since, &step.reason]));
            lines.extend(step.messages.iter().flat_map(|whole| output::whole_message(whole)));
        }
    }
    if let Some(end) = &status.credentials_expire {
        lines.extend([String::new(), format!("Client certificate ends: {end}")]);
    }
    output::print(lines, exit)
}
