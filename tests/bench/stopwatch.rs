//! The time and peak memory of one command.

use std::process::{Command, Stdio};
use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

pub const FLAG: &str = "--stopwatch";

#[derive(Default)]
pub struct Sample {
    pub ms: f64,
    /// Of the largest process among the command and its children.
    pub mib: f64,
    /// Its own processor time, with its children's.
    pub cpu_ms: f64,
    /// What it printed.
    pub output: String,
}

/// The kernel keeps one peak for all of a process's children, so each command gets its own parent.
pub fn measure(command: &Command, exit: i32) -> Sample {
    let mut parent = Command::new(std::env::current_exe().unwrap());
    parent.arg(FLAG).arg(command.get_program()).args(command.get_args()).env_clear();
    parent.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let output = parent.current_dir(command.get_current_dir().unwrap_or(".".as_ref())).output().unwrap();
    let (code, ms, mib, cpu_ms): (i32, _, _, _) = serde_json::from_slice(&output.stdout).unwrap();
    let output = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(code, exit, "{command:?}: {output}");
    Sample { ms, mib, cpu_ms, output }
}

pub fn serve(command: &[String]) {
    let start = Instant::now();
    let status = Command::new(&command[0])
        .args(&command[1..])
        .stdout(Stdio::from(std::io::stderr()))
        .status()
        .unwrap();
    let ms = since(start);
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    let cpu_ms = (usage.user_time() + usage.system_time()).num_milliseconds();
    println!(
        "{}",
        serde_json::json!([status.code().unwrap_or(-1), ms, usage.max_rss() as f64 / 1024., cpu_ms])
    );
}

pub fn since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1000.
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn most(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(0., f64::max)
}
