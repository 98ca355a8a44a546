//! The Kubernetes releases under test: their binaries, and the credentials that their kubeadm makes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use super::{CONTROL_PLANE, MASTER, Sandbox};

pub struct Release {
    pub minor: u32,
    pub version: &'static str,
    /// The taints that this kubeadm puts on a control-plane node.
    pub taints: &'static [&'static str],
    folder: OnceLock<PathBuf>,
    credentials: OnceLock<Sandbox>,
}

pub static V1_18: Release = Release::new(18, "1.18.8", &[MASTER]);
pub static V1_24: Release = Release::new(24, "1.24.3", &[MASTER, CONTROL_PLANE]);
pub static V1_34: Release = Release::new(34, "1.34.3", &[CONTROL_PLANE]);

pub fn programs() -> Command {
    Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/fetch.sh"))
}

/// The path that a script of the lab prints. The scripts fill a shared cache, so each runs for one test at a time.
fn provided_by(script: &str, args: &[&str]) -> PathBuf {
    let turn = fs::File::create(format!("{}/{script}.lock", env!("CARGO_TARGET_TMPDIR"))).unwrap();
    turn.lock().unwrap();
    let mut command = Command::new(format!("{}/tests/lab/{script}", env!("CARGO_MANIFEST_DIR")));
    let output = command.args(args).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{script} failed for {args:?}; see docs/testing.md");
    fs::canonicalize(String::from_utf8(output.stdout).unwrap().trim_end()).unwrap()
}

/// The folder that `fetch.sh` fills for this name.
pub(super) fn fetch(name: &str) -> PathBuf {
    provided_by("fetch.sh", &[name])
}

pub fn promtool() -> Command {
    Command::new(fetch("prometheus-2.42.0").join("promtool"))
}

/// The binary of nodestrap's own last release, built with the cargo profile `profile`.
pub fn released(profile: &str) -> PathBuf {
    provided_by("released.sh", &["46f0d93", profile])
}

/// The release before that. It kept no records, and what it stored must still open.
pub fn first_release() -> PathBuf {
    provided_by("released.sh", &["9dce1a5", "dev"])
}

pub const ANSIBLE_CORE: &str = "ansible-core==2.19.15";

/// The folder with the programs of these Python packages.
pub fn python(packages: &[&str]) -> PathBuf {
    provided_by("python.sh", packages)
}

/// With the collections and filters that playbooks expect. `files` is its home.
pub fn ansible_playbook(files: &Sandbox) -> Command {
    ansible(files, "ansible-playbook")
}

pub fn ansible(files: &Sandbox, name: &str) -> Command {
    let programs =
        python(&[ANSIBLE_CORE, "ansible==12.3.0", "netaddr==1.3.0", "passlib==1.7.4", "bcrypt==4.0.1"]);
    let mut command = Command::new(programs.join(name));
    command.env_clear().env("HOME", files.path("")).env("LC_ALL", "C.UTF-8").env("PATH", "/usr/bin:/bin");
    command
}

impl Release {
    const fn new(minor: u32, version: &'static str, taints: &'static [&'static str]) -> Self {
        Self { minor, version, taints, folder: OnceLock::new(), credentials: OnceLock::new() }
    }

    pub fn program(&self, name: &str) -> PathBuf {
        self.folder.get_or_init(|| fetch(self.version)).join(name)
    }

    /// Fills `folder` like `/etc/kubernetes` on the node `cp-1`, with every kubeconfig pointing at `port`.
    pub fn write_credentials(&self, folder: &Path, port: u16) {
        let made = self.credentials.get_or_init(|| self.run_kubeadm());
        assert!(
            Command::new("cp").arg("-r").arg(made.path("kubernetes")).arg(folder).status().unwrap().success()
        );
        for path in
            fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file())
        {
            let repoint = |line: &str| match line.split_once("server: ") {
                Some((indent, _)) => format!("{indent}server: https://127.0.0.1:{port}\n"),
                None => format!("{line}\n"),
            };
            fs::write(&path, fs::read_to_string(&path).unwrap().lines().map(repoint).collect::<String>())
                .unwrap();
        }
    }

    /// These two phases only write files.
    fn run_kubeadm(&self) -> Sandbox {
        let sandbox = Sandbox::new();
        let shared = "--cert-dir=kubernetes/pki --apiserver-advertise-address=192.0.2.1 --control-plane-endpoint=127.0.0.1:6443";
        for phase in [
            "certs ca",
            "certs apiserver --apiserver-cert-extra-sans=::1,localhost,api.test",
            "certs sa",
            "kubeconfig all --kubeconfig-dir=kubernetes --node-name=cp-1",
        ] {
            // In older releases this phase takes no version, and asks the internet for one.
            let release = if phase == "certs sa" { &V1_34 } else { self };
            let flags =
                if ["certs ca", "certs sa"].contains(&phase) { "--cert-dir=kubernetes/pki" } else { shared };
            let flags = format!("{flags} --kubernetes-version={}", release.version);
            let absolute = |flag: &str| flag.replace("dir=", &format!("dir={}", sandbox.path("").display()));
            let mut command = Command::new(release.program("kubeadm"));
            command.args(["init", "phase"]).args(phase.split(' ').chain(flags.split(' ')).map(absolute));
            assert!(
                sandbox.spawn(&mut command, "kubeadm").wait().unwrap().success(),
                "{phase}: {}",
                sandbox.log("kubeadm")
            );
            assert!(!sandbox.log("kubeadm").contains("from the internet"), "{phase} looked for a version");
        }
        sandbox
    }
}
