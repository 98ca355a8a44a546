//! `nodestrap explain`.

use console::Style;
use serde_json::json;

use super::output::{self, Exit};
use crate::api::client::Client;
use crate::api::{Error, machine};
use crate::config::{Flags, ObjectName};
use crate::explain::{self, Finding, Snapshot};
use crate::input::{InputError, text};
use crate::loader;
use crate::scheduling::taint::Taint;

pub async fn run(
    flags: &Flags,
    json: bool,
    namespace: Option<ObjectName>,
    imagined: &[Taint],
) -> Result<Exit, InputError> {
    let settings = loader::settings_for_diagnosis(flags).await?;
    let endpoint = match machine::reader_endpoint(settings.kubeconfig.as_deref()).await {
        Ok(endpoint) => endpoint,
        Err(error) => return Ok(output::fail(&error.to_string())),
    };
    let server = endpoint.server.clone();
    let client = Client::new(Some(endpoint));
    let snapshot = Snapshot::read(&client, namespace.as_deref().unwrap_or_default()).await;
    let findings = explain::findings(&snapshot, &settings, imagined);
    // Narrow rights are the user's normal state. Any other gap means that we cannot tell.
    let sure = snapshot.has_core && snapshot.unread.iter().all(Error::is_forbidden);
    let exit = Exit::done_if(findings.is_empty() && sure);
    let unread: Vec<_> = snapshot.unread.iter().map(Error::to_string).collect();
    if json {
        let report = json!({ "server": server, "findings": findings, "unread": unread });
        return Ok(output::print_json(&report, exit));
    }
    let mut lines: Vec<_> = findings.iter().flat_map(render).collect();
    lines.extend(unread.iter().map(|error| text::one_line(&format!("Not read: {error}"))));
    let scope = if unread.is_empty() { "" } else { " in what could be read" };
    lines.push(format!("{}{scope} at {}.", text::count(findings.len(), "finding"), text::one_line(&server)));
    Ok(output::emit(&lines.join("\n"), exit))
}

fn render(Finding { code, objects, cause, remedy, .. }: &Finding) -> Vec<String> {
    let advice = remedy.advice.as_ref().map(|advice| format!(" {advice}")).unwrap_or_default();
    let mut lines = vec![format!("  {cause}"), format!("  Remedy:{advice}")];
    lines.extend(remedy.commands.iter().map(|command| format!("    {command}")));
    if let Some(config) = &remedy.config {
        lines.push("  or, in nodestrap's configuration:".into());
        lines.extend(config.lines().map(|line| format!("    {line}")));
    }
    let title =
        Style::new().bold().apply_to(text::one_line(&format!("{code}: {}", text::some_of(objects, ", "))));
    let body = lines.iter().map(|line| text::one_line(line));
    [title.to_string()].into_iter().chain(body).chain([String::new()]).collect()
}
