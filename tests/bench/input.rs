//! How soon input past a limit is refused, and how the cost of input below them grows.

use crate::lab::*;
use crate::stopwatch::{Sample, measure, median};

const RUNS: usize = 5;

fn medians(samples: &[Sample]) -> Sample {
    Sample {
        ms: median(samples.iter().map(|one| one.ms)),
        mib: median(samples.iter().map(|one| one.mib)),
        ..Sample::default()
    }
}

pub fn run() {
    println!("| input past a limit | time to exit 2 | peak memory |\n|---|--:|--:|");
    for case in sized::OVERSIZED {
        let (host, command) = case.prepare();
        let Sample { ms, mib, .. } =
            medians(&Vec::from_iter((0..RUNS).map(|_| measure(&host.capped(command), 2))));
        println!("| {} | {ms:.0} ms | {mib:.0} MiB |", case.name);
    }

    println!("\n| input | the number | ten times that | × time | × memory |\n|---|--:|--:|--:|--:|");
    let manifests = "apply.a.path = 'm'";
    let template = "apply.a = { path = 'm', template = true }";
    type Content = fn(usize) -> String;
    let rows: [(&str, usize, &str, &str, Content, &str); 6] = [
        ("objects, `check`", 4000, manifests, "m", sized::objects, "check"),
        ("objects in a template, `check`", 4000, template, "m", sized::objects, "check"),
        ("objects, `render`", 4000, manifests, "m", sized::objects, "render"),
        ("hosts, `import`", 2000, "", "hosts", sized::inventory, "import hosts"),
        ("rules, `check`", 2000, "", "config.toml", sized::rules, "check"),
        ("patches, `check`", 2000, "", "config.toml", sized::patches, "check"),
    ];
    for (what, count, config, file, content, command) in rows {
        let hosts = [count, count * 10].map(|count| {
            let host = Host::new(config);
            host.files.write(file, content(count));
            host
        });
        // Turn by turn, and the small one ten times over, so that a slow spell meets both alike.
        let turn = |_| {
            let few = Vec::from_iter((0..10).map(|_| measure(&hosts[0].capped(command), 0)));
            let mean = Sample {
                ms: few.iter().map(|one| one.ms).sum::<f64>() / 10.,
                mib: few[0].mib,
                ..Sample::default()
            };
            (mean, measure(&hosts[1].capped(command), 0))
        };
        let (small, large): (Vec<_>, Vec<_>) = (0..RUNS).map(turn).unzip();
        let (small, large) = (medians(&small), medians(&large));
        let [one, ten] = [&small, &large].map(|Sample { ms, mib, .. }| format!("{ms:.0} ms, {mib:.0} MiB"));
        println!(
            "| {count} {what} | {one} | {ten} | {:.1} | {:.1} |",
            large.ms / small.ms,
            large.mib / small.mib
        );
    }
}
