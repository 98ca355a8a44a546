//! The example units that follow nodestrap.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::lab::*;

const SYSTEM: &str = "/api/v1/namespaces/kube-system";

/// Runs a unit's last command with its umask and the admin kubeconfig as its input. Returns the file that it wrote.
fn run_unit(lab: &Lab, unit: &str, written: &str) -> String {
    let setting = |name: &str| unit.lines().rev().find_map(|line| line.strip_prefix(name)).unwrap();
    let home = Sandbox::new();
    let mut shell = lab.as_admin("/bin/sh");
    shell.args([
        "-c",
        &format!("PATH=$PATH:/usr/bin:/bin; umask {}; {}", setting("UMask="), setting("ExecStart=")),
    ]);
    let output = shell
        .current_dir(home.path(""))
        .stdin(fs::File::open(lab.file("admin.conf")).unwrap())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(home.path(written).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    fs::read_to_string(home.path(written)).unwrap()
}

#[test]
fn the_example_units_write_a_private_kubeconfig_and_a_join_command_whose_token_exists() {
    let lab = Lab::borrow();
    let copy = run_unit(&lab, include_str!("../../systemd/kubeconfig-for@.service"), ".kube/config");
    assert_eq!(copy, fs::read_to_string(lab.file("admin.conf")).unwrap());

    let join = run_unit(&lab, include_str!("../../systemd/join-command.service"), "join");
    assert!(join.starts_with(&format!("kubeadm join 127.0.0.1:{} --token ", lab.port)), "{join}");
    let id = join.split("--token ").nth(1).unwrap().split('.').next().unwrap();
    assert!(lab.exists(&format!("{SYSTEM}/secrets/bootstrap-token-{id}")));
}
