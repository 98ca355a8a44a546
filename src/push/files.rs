//! Checking files before they are pushed.

use crate::input::{InputError, Place};
use crate::loader::{self, Sources};
use crate::manifests::Content;
use crate::program::Program;
use crate::site::Files;
use crate::steps;
use crate::template::facts::Facts;

/// Fails unless the steps fit together, and the site has any.
pub fn checked_files(sources: &Sources, content: Content) -> Result<Files, InputError> {
    let files = Files::new(&sources.config, content);
    steps::build(&sources.config, &files, None)?;
    if files.site.is_empty() {
        let cause = "it has none of the tables apply, helm, patch, absent, tolerate and wait, so there is nothing to push";
        return Err(Place::named("the configuration").error(cause));
    }
    Ok(files)
}

/// Fails if Helm refuses a chart. A machine that only pushes needs no Helm, and then checks none.
pub async fn check_charts(sources: &Sources, files: &Files, facts: Option<&Facts>) -> Result<(), InputError> {
    if Program::find("helm").is_ok() {
        loader::check_charts(sources, &files.site, facts).await?;
    }
    Ok(())
}
