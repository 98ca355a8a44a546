//! What a rollout says on standard error while it runs: a line for each site as it ends and, on a terminal, a progress bar.

use std::time::Duration;

use indicatif::ProgressBar;

use super::recap::describe;
use crate::cli::output;
use crate::fleet::NamedSite;
use crate::input::text;
use crate::push::NO_REPORT_YET;
use crate::rollout::SiteResult;

pub struct Progress<'a> {
    sites: &'a [NamedSite],
    bar: ProgressBar,
}

impl<'a> Progress<'a> {
    pub fn new(sites: &'a [NamedSite]) -> Self {
        let bar = output::progress_bar(sites.len(), "are done");
        // Otherwise a message that comes right after another would not be drawn until the next.
        bar.enable_steady_tick(Duration::from_millis(250));
        Self { sites, bar }
    }

    pub fn say(&self, line: &str) {
        self.bar.suspend(|| output::tell(line));
    }

    pub fn began(&self, site: &NamedSite, batch: usize) {
        self.bar.set_message(text::one_line(&format!("batch {batch}: {}", site.name)));
    }

    /// A log has no bar to show the cause in, so it gets a line.
    pub fn waits(&self, site: &NamedSite, cause: &str) {
        let line = format!("{}: waiting: {cause}", site.name);
        if !self.bar.is_hidden() {
            self.bar.set_message(text::one_line(&line));
        } else if cause != NO_REPORT_YET {
            self.say(&line);
        }
    }

    pub fn ended(&self, result: &SiteResult) {
        self.bar.inc(1);
        self.bar.set_message("");
        self.sites
            .get(result.position)
            .inspect(|site| self.say(&format!("{}: {}", site.name, describe(result))));
    }

    pub fn finish(self) {
        self.bar.finish_and_clear();
    }
}
