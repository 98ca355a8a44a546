//! The lab's own promises: where its binaries come from, and that it leaves nothing behind.

use std::path::Path;
use std::process::Command;

use crate::lab::*;

#[test]
fn releases_are_fetched_once_and_checked_against_their_checksums() {
    let files = Sandbox::new();
    // A mirror with the layout of the official releases, and a PATH without conda.
    let script = r#"
        case $(uname -m) in x86_64) arch=amd64 ;; aarch64) arch=arm64 ;; *) arch=$(uname -m) ;; esac
        mkdir -p tools "v9/bin/linux/$arch" "v3.4.16/etcd-v3.4.16-linux-$arch"
        for tool in basename chmod cp curl cut grep gzip mkdir mktemp mv rm sha256sum tar uname; do ln -s "$(command -v $tool)" tools; done
        for name in kube-apiserver kube-controller-manager kube-proxy kube-scheduler kubeadm kubectl kubelet; do
            echo $name | tee "v9/bin/linux/$arch/$name" | sha256sum | cut -c-64 >"v9/bin/linux/$arch/$name.sha256"
        done
        cp -r v9 v8 && echo tampered >>"v8/bin/linux/$arch/kubeadm"
        cd v3.4.16 && name=etcd-v3.4.16-linux-$arch && echo etcd >$name/etcd && tar czf $name.tar.gz $name && sha256sum $name.tar.gz >SHA256SUMS
        cd .. && mkdir "linux-$arch" && echo helm >"linux-$arch/helm" && name=helm-v5-linux-$arch.tar.gz
        tar czf $name "linux-$arch" && sha256sum $name >$name.sha256sum
        name=prometheus-2.linux-$arch && mkdir -p v2/$name && cd v2 && echo promtool >$name/promtool
        tar czf $name.tar.gz $name && sha256sum $name.tar.gz >sha256sums.txt"#;
    assert!(Command::new("sh").args(["-ec", script]).current_dir(files.path("")).status().unwrap().success());
    let fetch = |version: &str, mirror: &Path| {
        let mirror = format!("file://{}", mirror.display());
        let mut command = programs();
        command
            .arg(version)
            .env_clear()
            .env("PATH", files.path("tools"))
            .env("NODESTRAP_LAB_CACHE", files.path("cache"));
        command
            .env("NODESTRAP_LAB_KUBERNETES_URL", &mirror)
            .env("NODESTRAP_LAB_ETCD_URL", &mirror)
            .env("NODESTRAP_LAB_HELM_URL", &mirror)
            .env("NODESTRAP_LAB_PROMETHEUS_URL", &mirror)
            .output()
            .unwrap()
    };
    assert_has(&String::from_utf8_lossy(&fetch("8", &files.path("")).stderr), &["kubeadm does not match"]);
    assert!(!files.path("cache/8").exists());
    assert!(fetch("9", &files.path("")).status.success());
    assert!(fetch("9", &files.path("gone")).status.success());
    assert!(fetch("helm-5", &files.path("")).status.success() && files.path("cache/helm-5/helm").exists());
    assert!(
        fetch("prometheus-2", &files.path("")).status.success()
            && files.path("cache/prometheus-2/promtool").exists()
    );

    let named =
        |version| programs().arg(version).env("NODESTRAP_LAB_BIN", files.path("cache")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&named("9").stdout).trim(), files.path("cache/9").to_str().unwrap());
    assert!(!named("7").status.success());
}

#[test]
fn a_sandbox_takes_its_processes_and_files_with_it() {
    let sandbox = Sandbox::new();
    let (mut child, file) =
        (sandbox.spawn(Command::new("sleep").arg("1000"), "sleeper"), sandbox.write("a/b", ""));
    drop(sandbox);
    assert!(!child.wait().unwrap().success() && !file.exists());
}
