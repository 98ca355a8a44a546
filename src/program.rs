//! Running `helm` and `kubectl`: with no shell, a deadline and a cap on output, and never for longer than we run.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getppid};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

/// The name under which our own binary starts another program.
const LAUNCHER: &str = "nodestrap-launcher";
/// What systemd gives a service.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const OUTPUT_LIMIT_MIB: u64 = 16;

#[derive(Clone)]
pub struct Program {
    name: &'static str,
    path: PathBuf,
}

/// One run. It may hold secrets, so it has no `Debug`.
pub struct Call {
    pub program: Program,
    /// Every user of the machine can read these.
    pub arguments: Vec<OsString>,
    /// All of it: nothing is inherited.
    pub environment: Vec<(OsString, OsString)>,
    pub input: Vec<u8>,
    pub deadline: Duration,
}

pub enum ProgramError {
    /// It ended with an error. Its standard error may quote its input.
    Complained(String),
    /// Someone else ended it.
    Killed(String),
    /// It did not start, or we ended it.
    Stopped(String),
}

impl Program {
    pub fn find(name: &'static str) -> Result<Self, String> {
        let folders = std::env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
        let is_program = |path: &PathBuf| {
            path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        let mut paths = std::env::split_paths(&folders).map(|folder| folder.join(name));
        match paths.find(|path| path.is_absolute() && is_program(path)) {
            Some(path) => Ok(Self { name, path }),
            None => Err(format!("it needs the program {name}, which is not in {}", folders.display())),
        }
    }
}

/// Kills a process group when it is dropped.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        // It fails only if all of them have ended.
        let _ = self.0.map(|group| killpg(group, Signal::SIGKILL));
    }
}

impl Call {
    /// Returns the standard output. Dropping the future kills the program, and all that it started.
    pub async fn run(self) -> Result<Vec<u8>, ProgramError> {
        let name = self.program.name;
        let limit = self.deadline;
        let late = || format!("{name} did not end within {}", humantime::format_duration(limit));
        let ended =
            tokio::time::timeout(limit, self.exchange()).await.map_err(|_| ProgramError::Stopped(late()))?;
        let output = ended.map_err(|error| ProgramError::Stopped(format!("cannot run {name}: {error}")))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        match output.status.signal() {
            _ if output.status.success() => Ok(output.stdout),
            Some(signal) => Err(ProgramError::Killed(format!("{name} was killed by signal {signal}"))),
            None if complaint.trim().is_empty() => {
                Err(ProgramError::Stopped(format!("{name} failed with no message ({})", output.status)))
            }
            None => Err(ProgramError::Complained(complaint.trim().into())),
        }
    }

    /// For a caller that may block. The program is tied to the thread that starts it, so it gets one.
    pub fn run_blocking(self) -> Result<Vec<u8>, ProgramError> {
        let stopped = format!("cannot run {}", self.program.name);
        let work = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
            Some(runtime.block_on(self.run()))
        };
        let thread = std::thread::Builder::new().spawn(work).ok();
        thread.and_then(|thread| thread.join().ok()?).unwrap_or(Err(ProgramError::Stopped(stopped)))
    }

    async fn exchange(self) -> io::Result<std::process::Output> {
        let mut child = tokio::process::Command::new("/proc/self/exe")
            .arg0(LAUNCHER)
            .arg(std::process::id().to_string())
            .arg(&self.program.path)
            .args(self.arguments)
            .env_clear()
            .envs(self.environment)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let group = Group(child.id().and_then(|id| id.try_into().ok()).map(Pid::from_raw));
        let stdin = child.stdin.take();
        let stdout = collect(child.stdout.take());
        let stderr = collect(child.stderr.take());
        let feed = async {
            if let Some(mut pipe) = stdin {
                // One that fails early does not read it, and says why itself.
                let _ = pipe.write_all(&self.input).await;
            }
            Ok(())
        };
        let end = async {
            let status = child.wait().await;
            // What it has left behind would keep the pipes open.
            drop(group);
            status
        };
        let (status, stdout, stderr, ()) = tokio::try_join!(end, stdout, stderr, feed)?;
        Ok(std::process::Output { status, stdout, stderr })
    }
}

async fn collect(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let limit = OUTPUT_LIMIT_MIB << 20;
    if let Some(pipe) = pipe {
        pipe.take(limit + 1).read_to_end(&mut bytes).await?;
    }
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!("it printed more than the limit of {OUTPUT_LIMIT_MIB} MiB")));
    }
    Ok(bytes)
}

/// If this process was started as the launcher, it becomes the program, and returns only if that fails.
///
/// A child must ask the kernel itself to be killed with its parent. Between fork and exec that would take
/// `unsafe`.
pub fn launch() -> Option<ExitCode> {
    let mut arguments = std::env::args_os();
    arguments.next().filter(|name| name == LAUNCHER)?;
    let parent = arguments.next()?;
    let program = arguments.next()?;
    let error = match set_pdeathsig(Signal::SIGKILL) {
        Err(error) => error.into(),
        Ok(()) if parent != *getppid().to_string() => io::Error::other("nodestrap has ended"),
        Ok(()) => std::process::Command::new(&program).args(arguments).exec(),
    };
    eprintln!("cannot start {}: {error}", program.display());
    Some(ExitCode::FAILURE)
}
