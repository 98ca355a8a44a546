//! A live line for each step, for a person at a terminal.

use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use crate::graph::{Progress, State, StepStatus};
use crate::input::text;

#[derive(Default)]
pub struct Terminal {
    lines: MultiProgress,
    bars: Vec<ProgressBar>,
    shown: Vec<StepStatus>,
}

impl Terminal {
    pub fn show(&mut self, progress: &Progress) {
        if self.shown == progress.steps {
            return;
        }
        self.shown.clone_from(&progress.steps);
        self.bars.drain(self.shown.len().min(self.bars.len())..).for_each(|bar| bar.finish_and_clear());
        self.bars.resize_with(self.shown.len(), || {
            self.lines.add(ProgressBar::new_spinner().with_finish(ProgressFinish::Abandon))
        });
        let width = self.shown.iter().map(|step| step.name.len()).max().unwrap_or(0);
        for (bar, step) in self.bars.iter().zip(&self.shown) {
            let (mark, colour) = match step.state {
                State::Pending => ("·", "dim"),
                State::Changing | State::Waiting => ("{spinner}", "yellow"),
                State::Blocked => ("✗", "red"),
                State::Satisfied => ("✓", "green"),
            };
            if let Ok(style) = ProgressStyle::with_template(&format!("{mark} {{prefix:.{colour}}}  {{msg}}"))
            {
                bar.set_style(style);
            }
            bar.set_prefix(format!("{:width$}", step.name));
            bar.set_message(step.reason.clone());
            if matches!(step.state, State::Changing | State::Waiting) {
                bar.enable_steady_tick(Duration::from_millis(120));
            } else {
                bar.disable_steady_tick();
            }
            bar.force_draw();
        }
    }

    /// Prints a line above the steps.
    pub fn note(&self, line: &str) {
        let _ = self.lines.println(text::one_line(line));
    }
}
