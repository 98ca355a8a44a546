//! The built binary, run as a user or as systemd would run it.

use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::{Sandbox, THRIFT, assert_has, until, wait_for};

/// A configuration with no settle window.
pub const QUICK: &str = "[untaint]\nsettle = '0s'\n";

const HEALTH_SWITCH: &str = "NODESTRAP_HEALTH__ENABLED";

/// One machine: its files, flags and variables.
pub struct Host {
    pub files: Arc<Sandbox>,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub program: PathBuf,
}

pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Self {
        assert_has(&format!("{}{}", self.stdout, self.stderr), parts);
        self
    }

    #[track_caller]
    pub fn never_says(self, part: &str) -> Self {
        assert!(
            !self.stdout.contains(part) && !self.stderr.contains(part),
            "{part:?} in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

impl Host {
    pub fn new(config: &str) -> Self {
        let host = Self {
            files: Arc::new(Sandbox::new()),
            args: Vec::new(),
            env: Vec::new(),
            program: Self::binary(),
        };
        host.configure(config);
        host
    }

    /// An empty one gets a line, as a file with no bytes is refused.
    pub fn configure(&self, config: impl AsRef<[u8]>) {
        self.files.write("config.toml", if config.as_ref().is_empty() { b"\n" } else { config.as_ref() });
    }

    pub fn with_env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn without_health(self) -> Self {
        self.with_env(HEALTH_SWITCH, "false")
    }

    /// Puts a shell script in the place of a program.
    pub fn with_script(self, name: &str, script: &str) -> Self {
        // A file that this process has just written can be "busy" in a child that another test is forking.
        let (source, folder) = (
            self.files.write(name, format!("#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n")),
            self.files.path("bin"),
        );
        assert!(
            Command::new("install").args(["-D", "-t"]).args([&folder, &source]).status().unwrap().success()
        );
        self.with_env("PATH", folder.to_str().unwrap())
    }

    /// Replaces the kubeconfig that [`super::Lab::host`] gave it.
    pub fn using(mut self, kubeconfig: &Path) -> Self {
        self.args[1] = kubeconfig.display().to_string();
        self
    }

    /// The same machine, with another build of nodestrap.
    pub fn running(&self, program: PathBuf) -> Self {
        Self { files: self.files.clone(), args: self.args.clone(), env: self.env.clone(), program }
    }

    /// The same, with an earlier release. Those check no health, and refuse that setting.
    pub fn running_release(&self, program: PathBuf) -> Self {
        let mut host = self.running(program);
        host.env.retain(|(name, _)| name != HEALTH_SWITCH);
        host
    }

    /// `NODESTRAP_LAB_AGENT` names another build to test, such as an installed one.
    pub fn binary() -> PathBuf {
        std::env::var_os("NODESTRAP_LAB_AGENT")
            .map_or_else(|| env!("CARGO_BIN_EXE_nodestrap").into(), PathBuf::from)
    }

    pub fn command(&self, args: &str) -> Command {
        let mut command = Command::new(&self.program);
        command
            .env_clear()
            .env("RUNTIME_DIRECTORY", self.files.path("run/nodestrap"))
            .env("TMPDIR", self.files.path(""));
        command.envs(THRIFT).envs(self.env.iter().cloned());
        command.current_dir(self.files.path("")).args(args.split_whitespace());
        // With a kubeconfig, `status` would ask the cluster and not this machine's service.
        command.args(self.args.iter().filter(|_| !args.starts_with("status")));
        if !args.contains("--config") && !self.args.iter().any(|arg| arg == "--config") {
            command.args(["--config", "config.toml"]);
        }
        command
    }

    /// The same, with 512 MiB of address space.
    pub fn capped(&self, args: &str) -> Command {
        let (plain, mut command) = (self.command(args), Command::new("/bin/sh"));
        command.env_clear().current_dir(self.files.path("")).args([
            "-c",
            "ulimit -v 524288 && exec \"$@\"",
            "sh",
        ]);
        command.arg(plain.get_program()).args(plain.get_args());
        command
    }

    pub fn start(&self, args: &str) -> Agent {
        let name = format!("agent{}", fastrand::u32(..));
        let address = self.files.path(&format!("{name}.sock"));
        let socket = UnixDatagram::bind(&address).unwrap();
        let received = Arc::new(Mutex::new(Vec::new()));
        let inbox = received.clone();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = socket.recv(&mut buffer) {
                inbox
                    .lock()
                    .unwrap()
                    .extend(String::from_utf8_lossy(&buffer[..length]).lines().map(str::to_owned));
            }
        });
        let child = self.files.spawn(self.command(args).env("NOTIFY_SOCKET", &address), &name);
        Agent { child, name, address, received, read: 0, files: self.files.clone() }
    }

    #[track_caller]
    pub fn run(&self, args: &str) -> Finished {
        self.start(args).finish()
    }

    /// What `status --json` says of one step.
    #[track_caller]
    pub fn step(&self, name: &str) -> Value {
        let status = self.run("status --json").json();
        status["steps"]
            .as_array()
            .unwrap()
            .iter()
            .find(|step| step["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    /// Waits until the running service gives the step this code, and returns its reason.
    #[track_caller]
    pub fn await_code(&self, name: &str, code: &str) -> String {
        let step = wait_for(&format!("{name} to have the code {code}"), || {
            Some(self.step(name)).filter(|step| step["code"] == code)
        });
        step["reason"].as_str().unwrap().into()
    }

    /// `run --once`, which must succeed.
    #[track_caller]
    pub fn bootstrap(&self) -> Finished {
        self.run("run --once --timeout 2m").exits(0)
    }

    /// The service, once it has reported ready.
    #[track_caller]
    pub fn serve(&self) -> Agent {
        let mut agent = self.start("run");
        agent.await_ready();
        agent
    }
}

/// A process's state and its parent.
fn stat(pid: u32) -> Option<(String, u32)> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.into(), fields.next()?.parse().ok()?))
}

pub fn is_alive(pid: u32) -> bool {
    stat(pid).is_some_and(|(state, _)| state != "Z")
}

pub fn cpu_time(pid: u32) -> Duration {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let stats =
        threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("schedstat")).ok());
    stats.map(|stat| Duration::from_nanos(stat.split(' ').next().unwrap().parse().unwrap())).sum()
}

pub fn children_of(parent: u32) -> Vec<u32> {
    let all = std::fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    all.filter(|&pid| stat(pid).is_some_and(|(state, of)| of == parent && state != "Z")).collect()
}

pub struct Agent {
    child: Child,
    name: String,
    address: PathBuf,
    received: Arc<Mutex<Vec<String>>>,
    /// How many lines `await_status` has passed.
    read: usize,
    files: Arc<Sandbox>,
}

impl Agent {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The programs that it is running.
    pub fn children(&self) -> Vec<u32> {
        children_of(self.pid())
    }

    pub fn log(&self) -> String {
        self.files.log(&self.name)
    }

    /// Every line that it has sent to the notify socket up to now.
    pub fn notifications(&self) -> Vec<String> {
        let marker = format!("#{}", fastrand::u64(..));
        UnixDatagram::unbound().unwrap().send_to(marker.as_bytes(), &self.address).unwrap();
        until("the notify socket to drain", || self.received.lock().unwrap().contains(&marker));
        self.received.lock().unwrap().iter().filter(|line| !line.starts_with('#')).cloned().collect()
    }

    pub fn has_been_ready(&self) -> bool {
        self.notifications().iter().any(|line| line == "READY=1")
    }

    /// Waits for a status line, later than the last one awaited, that holds `part`.
    #[track_caller]
    pub fn await_status(&mut self, part: &str) -> String {
        wait_for(&format!("the status {part:?}"), || {
            let ended = self.child.try_wait().unwrap();
            let lines = if ended.is_some() { self.notifications() } else { self.lines() };
            let found = lines
                .into_iter()
                .enumerate()
                .skip(self.read)
                .find(|(_, line)| line.starts_with("STATUS=") && line.contains(part));
            assert!(found.is_some() || ended.is_none(), "it ended before the status {part:?}");
            found.map(|(at, line)| {
                self.read = at + 1;
                line
            })
        })
    }

    fn lines(&self) -> Vec<String> {
        self.received.lock().unwrap().iter().filter(|line| !line.starts_with('#')).cloned().collect()
    }

    #[track_caller]
    pub fn await_ready(&mut self) -> String {
        self.await_status("STATUS=ready: ")
    }

    #[track_caller]
    pub fn await_log(&self, part: &str) {
        until(&format!("{part:?} in the log"), || self.log().contains(part));
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    /// Sends SIGHUP, and skips the status lines from before it.
    pub fn reload(&mut self) {
        let before = self.log().matches("reloaded").count();
        self.read = self.notifications().len();
        self.signal(Signal::SIGHUP);
        until("the reload", || self.log().matches("reloaded").count() > before);
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn finish(&mut self) -> Finished {
        let status = wait_for("nodestrap to end", || self.child.try_wait().unwrap());
        Finished { code: status.code(), stdout: self.files.output(&self.name), stderr: self.log() }
    }

    pub fn stop(&mut self) -> Finished {
        self.signal(Signal::SIGTERM);
        self.finish()
    }

    pub fn cpu_time(&self) -> Duration {
        cpu_time(self.pid())
    }

    /// A line of `/proc/PID/status`, in KiB.
    pub fn memory(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse().ok())
            .unwrap()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let _ = UnixDatagram::unbound().and_then(|socket| socket.send_to(b"", &self.address));
        if std::thread::panicking() {
            eprintln!("--- nodestrap's log ---\n{}", self.log());
        }
    }
}
