//! `make bench`: nodestrap beside its peers, and against its budgets. See docs/benchmarks.md.

#[path = "../lab/mod.rs"]
mod lab;

mod add_ons;
mod builds;
mod catalog;
mod charts;
mod cluster;
mod fleet;
mod input;
mod latency;
mod plot;
mod race;
mod rollout;
mod scale;
mod service;
mod sites;
mod stand_ins;
mod stopwatch;

fn main() {
    let args: Vec<_> = std::env::args().skip(1).collect();
    if let [flag, command @ ..] = args.as_slice()
        && flag == stopwatch::FLAG
    {
        return stopwatch::serve(command);
    }
    let size = lab::Host::binary().metadata().unwrap().len();
    println!("Kubernetes {}; a binary of {:.1} MiB.", lab::V1_34.version, size as f64 / 1024. / 1024.);
    let parts: [(&str, fn()); 17] = [
        ("race", race::run),
        ("add-ons", add_ons::run),
        ("guard", add_ons::guard),
        ("many", add_ons::many),
        ("charts", charts::run),
        ("wake", service::wake),
        ("repair", service::repair),
        ("restore", service::restore),
        ("health", service::health),
        ("idle", service::idle),
        ("metrics", service::metrics),
        ("fleet", fleet::run),
        ("sites", sites::run),
        ("rollout", rollout::run),
        ("stand-ins", stand_ins::run),
        ("scale", scale::run),
        ("input", input::run),
    ];
    assert!(args.iter().all(|arg| parts.iter().any(|(name, _)| name == arg)), "no such part in {args:?}");
    for (name, part) in parts.iter().filter(|(name, _)| args.is_empty() || args.iter().any(|arg| arg == name))
    {
        println!("\n## {name}\n");
        part();
    }
}
