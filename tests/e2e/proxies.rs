//! Reaching the API through a forward proxy.

use std::fs;
use std::path::PathBuf;

use crate::lab::*;

/// Credentials for a name that only the tunnel can reach.
fn by_name(lab: &Lab) -> PathBuf {
    let named = fs::read_to_string(lab.file("admin.conf")).unwrap().replace("127.0.0.1", "api.test");
    lab.sandbox.write("named.conf", named)
}

#[test]
fn a_proxy_is_asked_what_kubectl_asks_it() {
    let lab = Lab::borrow();
    let (tunnel, kubeconfig) = (Tunnel::start(&lab), by_name(&lab));
    for scheme in ["", "http://", "https://", "socks5://", "socks5h://", "SOCKS5://"] {
        for login in ["", "ada:plain@", "corp%5Cada:p%40ss:w%C3%B6rd@", "ada:p@ss@", "ada@"] {
            let proxy = format!("{scheme}{login}127.0.0.1:{}", tunnel.port);
            let mut kubectl = lab.as_admin(lab.release.program("kubectl"));
            kubectl.env("KUBECONFIG", &kubeconfig).env("HTTPS_PROXY", &proxy).args(["get", "--raw=/readyz"]);
            assert_eq!(kubectl.output().unwrap().stdout, b"ok", "{proxy}");
            let theirs = tunnel.asked();
            assert_has(&theirs[0], &[&format!("@api.test:{}", lab.port)]);

            lab.add_node("cp-1 marked");
            let host = lab.host("cp-1", QUICK).using(&kubeconfig).with_env("HTTPS_PROXY", &proxy);
            host.with_env("NO_PROXY", ",10.0.0.0/8").bootstrap();
            assert_eq!(tunnel.asked(), theirs, "{proxy}");
            lab.delete(NODES);
        }
    }
}

#[test]
fn loopback_is_never_proxied() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let tunnel = Tunnel::start(&lab);
    lab.host("cp-1", QUICK)
        .with_env("HTTPS_PROXY", &format!("127.0.0.1:{}", tunnel.port))
        .run("plan")
        .exits(0);
    assert_eq!(tunnel.asked(), [""; 0]);
}

#[test]
fn a_proxy_that_is_down_is_reported_without_its_password() {
    let lab = Lab::borrow();
    for scheme in ["http", "https", "socks5", "ftp"] {
        let proxy = format!("{scheme}://ada:hunter2@127.0.0.1:{}", free_port());
        let host = lab.host("cp-1", QUICK).using(&by_name(&lab)).with_env("HTTPS_PROXY", &proxy);
        host.run("plan").exits(1).says(&["proxy"]).never_says("hunter2");
    }
}
