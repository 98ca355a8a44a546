//! A live line for each step, for a person at a terminal.

use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use super::backlog::Backlog;
use crate::graph::{Progress, State, StepStatus};
use crate::input::text;

enum Update {
    Steps(Vec<StepStatus>),
    /// A line above the steps.
    Note(String),
    Close,
}

static UPDATES: Backlog<Update> = Backlog::new();

/// A thread does the drawing, as a terminal can stop taking output.
pub struct Terminal {
    shown: Vec<StepStatus>,
    has_warned: bool,
}

impl Terminal {
    pub fn start() -> Option<Self> {
        let draw = || {
            let mut screen = Screen::default();
            loop {
                match UPDATES.next().0 {
                    Update::Steps(steps) => screen.show(&steps),
                    Update::Note(line) => drop(screen.lines.println(line)),
                    Update::Close => screen = Screen::default(),
                }
            }
        };
        std::thread::Builder::new().spawn(draw).ok().map(|_| Self { shown: Vec::new(), has_warned: false })
    }

    pub fn show(&mut self, progress: &Progress) {
        if let Some(warning) = progress.warning.as_ref().filter(|_| !self.has_warned) {
            self.has_warned = true;
            self.note(&format!("warning: {warning}"));
        }
        if self.shown != progress.steps {
            self.shown.clone_from(&progress.steps);
            // A slow terminal skips to the latest.
            UPDATES.discard(|update| matches!(update, Update::Steps(_)));
            UPDATES.push(Update::Steps(progress.steps.clone()));
        }
    }

    pub fn note(&self, line: &str) {
        UPDATES.push(Update::Note(text::one_line(line)));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        UPDATES.push(Update::Close);
        UPDATES.flush(Duration::from_millis(300), true);
    }
}

#[derive(Default)]
struct Screen {
    lines: MultiProgress,
    bars: Vec<ProgressBar>,
}

impl Screen {
    fn show(&mut self, steps: &[StepStatus]) {
        self.bars.drain(steps.len().min(self.bars.len())..).for_each(|bar| bar.finish_and_clear());
        self.bars.resize_with(steps.len(), || {
            self.lines.add(ProgressBar::new_spinner().with_finish(ProgressFinish::Abandon))
        });
        let width = steps.iter().map(|step| step.name.len()).max().unwrap_or(0);
        for (bar, step) in self.bars.iter().zip(steps) {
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
}
