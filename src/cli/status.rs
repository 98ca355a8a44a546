//! `nodestrap status`.

use super::output::{self, Exit};
use crate::report::status;

pub fn run(json: bool) -> Exit {
    let status = status::read();
    let exit = Exit::done_if(status.ready);
    if json {
        return output::print_json(&status, exit);
    }
    let mut lines = vec![status.summary.clone()];
    lines.extend(status.credentials_expire.iter().map(|end| format!("Client certificate ends: {end}")));
    if let Some(width) = status.steps.iter().map(|step| step.name.len()).max() {
        let row = |[name, state, since, reason]: [&str; 4]| {
            format!("{name:width$}  {state:9}  {since:20}  {reason}").trim_end().to_owned()
        };
        lines.extend([String::new(), row(["STEP", "STATE", "SINCE", "REASON"])]);
        lines.extend(
            status.steps.iter().map(|step| row([&step.name, step.state.word(), &step.since, &step.reason])),
        );
    }
    output::print(lines, exit)
}
