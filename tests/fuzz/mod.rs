//! Fuzzing the parsers that we wrote. An input with an outcome of a new shape is kept, and changed further.
//! `make test` runs a few thousand seeded cases of each, and `make fuzz` goes on for minutes.

#[path = "../lab/mutation.rs"]
mod mutation;
mod targets;

use std::collections::HashSet;
use std::panic::catch_unwind;
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use fastrand::Rng;
use targets::Target;

const HANG: Duration = Duration::from_secs(20);
const CORPUS_LIMIT: usize = 20_000;

/// The start of an outcome, with each run of letters or digits as its first character's class.
fn shape(outcome: &str) -> String {
    let class = |c: char| match c {
        _ if c.is_ascii_digit() => '0',
        _ if c.is_ascii_alphabetic() => 'a',
        _ if c.is_ascii() => c,
        _ => 'é',
    };
    let mut classes = Vec::from_iter(outcome.chars().take(200).map(class));
    classes.dedup();
    classes.into_iter().take(40).collect()
}

/// Returns the number of cases, and how many of them the parser took.
fn fuzz(
    target: &'static Target,
    seed: u64,
    goes_on: impl Fn(usize) -> bool + Send + 'static,
) -> (usize, usize) {
    let (starting, started) = sync_channel(1000);
    let worker = std::thread::spawn(move || {
        let (mut rng, mut shapes, mut taken) = (Rng::with_seed(seed), HashSet::new(), 0);
        let mut corpus = Vec::from_iter(target.samples.iter().map(ToString::to_string));
        let mut cases = 0;
        while goes_on(cases) {
            let mut pick = || {
                let among = if rng.u8(..3) == 0 { target.samples.len() } else { corpus.len() };
                &corpus[rng.usize(..among)]
            };
            let input = match target.samples.get(cases) {
                Some(sample) => sample.to_string(),
                None => mutation::mutate(pick(), pick(), target.words, &mut rng),
            };
            starting.send(input.clone()).unwrap();
            let outcome =
                catch_unwind(|| (target.check)(&input)).unwrap_or_else(|_| panic!("it fails on {input:?}"));
            taken += usize::from(outcome.is_ok());
            if shapes.insert(shape(&outcome.unwrap_or_else(|refusal| refusal))) {
                corpus.push(input);
            }
            // Growing a set of gigabytes would pass for a hang.
            if shapes.len() > 50 * CORPUS_LIMIT {
                shapes.clear();
            }
            if corpus.len() > CORPUS_LIMIT {
                corpus.swap_remove(rng.usize(target.samples.len()..corpus.len()));
            }
            cases += 1;
        }
        (cases, taken)
    });
    let mut last = String::new();
    loop {
        match started.recv_timeout(HANG) {
            Ok(input) => last = input,
            Err(RecvTimeoutError::Timeout) => panic!("it hangs on {last:?}"),
            Err(RecvTimeoutError::Disconnected) => return worker.join().unwrap(),
        }
    }
}

fn quickly(target: &'static Target) {
    let (cases, taken) = fuzz(target, 1, |cases| cases < 4000);
    assert!(taken > cases / 50 && taken < cases, "it took {taken} of {cases}");
}

fn at_length(name: &str, target: &'static Target) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse().unwrap());
    let (minutes, seed) =
        (number("MINUTES").unwrap_or(10), number("SEED").unwrap_or_else(|| fastrand::u64(..)));
    println!("{name}: SEED={seed}");
    let start = Instant::now();
    let (cases, taken) = fuzz(target, seed, move |_| start.elapsed() < Duration::from_mins(minutes));
    println!("{name}: {cases} cases in {minutes} minutes, of which {taken} were taken");
}

macro_rules! tests {
    ($($name:ident: $target:ident),*) => {$(
        mod $name {
            #[test]
            fn no_seeded_input_breaks_the_parser() {
                super::quickly(&super::targets::$target);
            }

            #[test]
            #[ignore = "takes ten minutes: make fuzz"]
            fn no_input_breaks_the_parser_in_ten_minutes() {
                super::at_length(stringify!($name), &super::targets::$target);
            }
        }
    )*};
}

tests!(yaml: YAML, inventories: INVENTORIES, selectors: SELECTORS, taints: TAINTS, paths: PATHS, records: RECORDS);
