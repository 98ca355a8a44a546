//! `fleet` over 200 kubeconfigs, of which a fifth are bad.

use std::net::TcpListener;

use serde_json::json;

use crate::lab::*;
use crate::scale::add_worker;
use crate::stopwatch::{measure, median, most};

/// The good ones all lead to one real server, each over a connection of its own.
pub fn run() {
    let lab = Lab::start(&V1_34);
    lab.add_node("cp-1 marked");
    (0..20).for_each(|number| add_worker(&lab, number));
    lab.host("cp-1", QUICK).bootstrap();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let at = |port| {
        kubeconfig(
            json!({ "server": format!("https://127.0.0.1:{port}"), "insecure-skip-tls-verify": true }),
            json!({}),
        )
    };
    let [good, expired] = [lab.file("admin.conf"), lab.dated_kubeconfig([-600, -300]).0]
        .map(|path| std::fs::read_to_string(path).unwrap());
    let bad = [at(free_port()), at(silent.local_addr().unwrap().port()), expired, "users: [".into()];
    let (host, names) = (Host::new(""), Vec::from_iter((0..200).map(|number| format!("site-{number}"))));
    for (what, share) in
        [("160 good, and 10 each refusing, hanging, expired and malformed", 20), ("all good", 0)]
    {
        for (number, name) in names.iter().enumerate() {
            host.files.write(name, number.checked_rem(share).and_then(|kind| bad.get(kind)).unwrap_or(&good));
        }
        let (line, exit) = (format!("fleet {}", names.join(" ")), i32::from(share > 0));
        host.run(&line).exits(exit).says(&[&format!("{} of 200 sites ready", 200 - 2 * share)]);
        let samples = Vec::from_iter((0..3).map(|_| measure(&host.command(&line), exit)));
        let (ms, mib) =
            (median(samples.iter().map(|sample| sample.ms)), most(samples.iter().map(|sample| sample.mib)));
        println!("200 sites of 21 nodes, {what}: median {:.1} s of 3, at most {mib:.1} MiB.", ms / 1000.);
    }
}
