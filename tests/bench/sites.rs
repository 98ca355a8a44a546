//! `check` of 200 sites, each with five add-ons, a chart and a vault.

use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::catalog::add_ons;
use crate::lab::*;
use crate::stopwatch::{median, most};

const SITES: usize = 200;
const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/shop");

/// Of the process and all below it, in MiB.
fn resident(pid: u32) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let own =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok());
    own.unwrap_or(0.) / 1024. + children_of(pid).into_iter().map(resident).sum::<f64>()
}

/// Every file is a template and every site has other values, so nothing that one site has rendered serves another.
/// `CHART` names another chart.
pub fn run() {
    let host = Host::new("").with_env("PATH", HELM_4.folder());
    let chart = std::env::var("CHART").unwrap_or(CHART.into());
    let mut config = format!(
        "vars_files = ['site.yaml', 'vault.yaml']\nhelm.shop = {{ chart = '{chart}', values = ['values.yaml'], template = true }}\n"
    );
    for (name, text) in add_ons() {
        host.files.write(&format!("image/{name}.yaml"), text.replace("example.test/", "{{ site }}.test/"));
        config += &format!(
            "apply.{name} = {{ path = '{name}.yaml', template = true, when = \"site != 'none'\" }}\n"
        );
    }
    host.files.write("image/config.toml", config);
    host.files.write("image/values.yaml", "podAnnotations: {site: '{{ site }}', token: '{{ token }}'}");
    host.files.write("password", vault::PASSWORD);
    let sites = Vec::from_iter((0..SITES).map(|number| format!("site-{number}")));
    for site in &sites {
        host.files.write(&format!("{site}/site.yaml"), format!("site: {site}"));
        host.files.write(&format!("{site}/vault.yaml"), vault::encrypt(format!("token: secret-of-{site}")));
    }
    let line =
        format!("check --config image/config.toml --vault-password-file password --site {}", sites.join(" "));
    let sample = |_| {
        let start = Instant::now();
        let mut child = host.command(&line).stdout(Stdio::null()).spawn().unwrap();
        let mut peak = 0_f64;
        while child.try_wait().unwrap().is_none() {
            peak = peak.max(resident(child.id()));
            std::thread::sleep(Duration::from_millis(20));
        }
        assert!(child.wait().unwrap().success());
        (start.elapsed().as_secs_f64(), peak)
    };
    let (seconds, peaks): (Vec<_>, Vec<_>) = (0..3).map(sample).unzip();
    println!(
        "check of {SITES} sites: median {:.1} s of 3, at most {:.0} MiB with its runs of helm.",
        median(seconds),
        most(peaks)
    );
}
