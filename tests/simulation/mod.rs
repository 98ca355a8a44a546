//! A deterministic simulation: the real runner, steps and cache of up to three agents against a model
//! API server, under one seed and a virtual clock. It is compiled into the binary's own tests, as the
//! crate exports nothing. See docs/testing.md.

mod agent;
mod auditor;
mod director;
mod facts;
mod manifests;
#[path = "../model/mod.rs"]
mod model;
mod network;
mod others;
mod patches;
mod person;
mod removals;
mod scenario;
mod site;
mod staged;
mod workloads;
mod world;

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestError, TestRng, TestRunner};

use crate::clock;
use director::Director;
use scenario::{Scenario, scenario};
use world::World;

thread_local! {
    /// tokio catches a task's panic, so the hook notes it here.
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

struct Outcome {
    violation: Option<String>,
    history: Vec<String>,
    excuses: u64,
}

fn simulate(scenario: &Scenario, keeps_history: bool) -> Outcome {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| match clock::SIMULATION_START.get() {
            Some(_) => PANIC.with_borrow_mut(|first| *first = first.take().or(Some(panic.to_string()))),
            None => usual(panic),
        }));
    });
    fastrand::seed(scenario.noise);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let world = tokio::task::LocalSet::new().block_on(&runtime, async {
        clock::SIMULATION_START.set(Some(clock::now()));
        let world = World::new(scenario, keeps_history);
        tokio::select! {
            biased;
            _ = world.violation.wait() => {}
            _ = tokio::task::spawn_local(Director::play(world.clone())) => {}
        }
        world
    });
    clock::SIMULATION_START.take();
    let history = world.history.as_ref().map(RefCell::take).unwrap_or_default();
    Outcome {
        violation: PANIC.take().or(world.violation.get().cloned()),
        history,
        excuses: world.excuses.get(),
    }
}

fn runner(seed: u64) -> TestRunner {
    let config = Config { failure_persistence: None, ..Config::default() };
    TestRunner::new_with_rng(config, TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4)))
}

fn scenario_of(seed: u64, strategy: &impl Strategy<Value = Scenario>) -> Scenario {
    strategy.new_tree(&mut runner(seed)).unwrap().current()
}

/// Prints the seed's history. If it fails, also that of the smallest scenario that still does.
fn replay(seed: u64) {
    let mut runner = runner(seed);
    let tree = scenario().new_tree(&mut runner).unwrap();
    let show = |title: &str, scenario: &Scenario| {
        let outcome = simulate(scenario, true);
        println!("--- {title} ---\n{scenario:?}\n{}", outcome.history.join("\n"));
        outcome.violation
    };
    let Some(violation) = show(&format!("seed {seed}"), &tree.current()) else { return };
    let test = |scenario| {
        simulate(&scenario, false).violation.map_or(Ok(()), |violation| Err(TestCaseError::fail(violation)))
    };
    if let Err(TestError::Fail(_, smallest)) = runner.run_one(tree, test) {
        show("shrunk", &smallest);
    }
    panic!("seed {seed} fails: {violation}\nReplay it with: make simulate SEED={seed}");
}

/// Runs these seeds, and returns how many passed. The lowest that fails is replayed. It prints the number of excused requests.
fn sweep(seeds: Range<u64>) -> u64 {
    let (next, passed, failed) = (AtomicU64::new(seeds.start), AtomicU64::new(0), AtomicU64::new(u64::MAX));
    let excuses = AtomicU64::new(0);
    std::thread::scope(|scope| {
        for _ in 0..cores() {
            scope.spawn(|| {
                let strategy = scenario();
                let taken = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
                for seed in taken.take_while(|&seed| seed < failed.load(Relaxed) && seed < seeds.end) {
                    let outcome = simulate(&scenario_of(seed, &strategy), false);
                    excuses.fetch_add(outcome.excuses, Relaxed);
                    match outcome.violation {
                        Some(_) => failed.fetch_min(seed, Relaxed),
                        None => passed.fetch_add(1, Relaxed),
                    };
                }
            });
        }
    });
    let seed = failed.into_inner();
    if seed != u64::MAX {
        replay(seed);
        panic!("seed {seed} failed, and then passed its replay");
    }
    let excuses = excuses.into_inner();
    println!("{excuses} requests were excused");
    assert!(excuses <= 1 + (seeds.end - seeds.start) / 100, "the excuse has come to cover too much");
    passed.into_inner()
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().filter(|value| !value.is_empty()).map(|value| value.parse().unwrap())
}

#[test]
fn the_agents_keep_their_promises_for_a_thousand_seeds() {
    assert_eq!(sweep(0..1000), 1000);
}

/// `SEED` replays one. `SEEDS` changes their number, and `FIRST_SEED` where they start.
#[test]
#[ignore = "make simulate"]
fn long_the_agents_keep_their_promises_for_a_hundred_thousand_seeds() {
    if let Some(seed) = setting("SEED") {
        return replay(seed);
    }
    let seeds = setting("SEEDS").unwrap_or(100_000);
    let first = setting("FIRST_SEED").unwrap_or(0);
    assert_eq!(sweep(first..first + seeds), seeds);
    println!("{seeds} seeds passed");
}

#[test]
fn a_seed_replays_exactly() {
    let history = |seed| simulate(&scenario_of(seed, &scenario()), true).history;
    let histories: Vec<_> = (0..12).map(history).collect();
    // On another thread and in another order, so that nothing can be carried over.
    let again = std::thread::spawn(move || (0..12).rev().map(history).collect::<Vec<_>>()).join().unwrap();
    assert!(histories.iter().eq(again.iter().rev()));
    assert!(histories.iter().all(|history| history.len() > 20) && histories[0] != histories[1]);
}
