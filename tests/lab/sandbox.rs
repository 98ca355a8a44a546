//! A scratch folder and a process group that go away with their owner, however it ends.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

/// Wakes when its standard input closes, which happens even if the tests are killed.
const JANITOR: &str = r#"read -r _; kill -KILL "-$1"; rm -rf "$2" || rm -rf "$2""#;

pub struct Sandbox {
    folder: PathBuf,
    /// Keeps the group's id ours until the janitor has used it.
    anchor: Child,
    janitor: Child,
}

impl Sandbox {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("nodestrap-").tempdir().unwrap().keep();
        let detached = |command: &mut Command| {
            command.process_group(0).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
        };
        let anchor = detached(Command::new("sleep").arg("86400"));
        let janitor = detached(
            Command::new("sh")
                .args(["-c", JANITOR, "sh", &anchor.id().to_string()])
                .arg(&folder)
                .stdin(Stdio::piped()),
        );
        Self { folder, anchor, janitor }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Replaces the file in one step, creating its folders.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let (path, draft) = (self.path(name), self.path(&format!(".draft{}", fastrand::u64(..))));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content).unwrap();
        fs::rename(draft, &path).unwrap();
        path
    }

    /// Makes the command's process go away with the sandbox.
    pub fn adopt<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.process_group(self.anchor.id() as i32)
    }

    /// Its output goes to `NAME.out` and `NAME.log`.
    pub fn spawn(&self, command: &mut Command, name: &str) -> Child {
        let file = |extension| File::create(self.path(&format!("{name}.{extension}"))).unwrap();
        let command = self.adopt(command).stdin(Stdio::null()).stdout(file("out")).stderr(file("log"));
        command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"))
    }

    pub fn log(&self, name: &str) -> String {
        fs::read_to_string(self.path(&format!("{name}.log"))).unwrap_or_default()
    }

    pub fn output(&self, name: &str) -> String {
        fs::read_to_string(self.path(&format!("{name}.out"))).unwrap()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = self.janitor.wait();
        let _ = self.anchor.wait();
    }
}

/// From below the kernel's ephemeral range, so that no outgoing connection takes it meanwhile.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(12_000..30_000)));
    std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed))
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}
