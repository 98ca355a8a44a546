use std::cell::Cell;
use std::time::Duration;

use super::*;
use crate::rollout::Share;

fn policy(sizes: &[usize], max_failures: usize) -> BatchPolicy {
    BatchPolicy { sizes: sizes.into(), max_failures, sites_at_once: 100 }
}

/// Each letter is a site that is `g`ood, `b`ad or `o`ffline. It gives each site's batch, or a dash.
async fn batches_of(sites: &str, policy: &BatchPolicy, tally: Tally) -> String {
    let mut batches = vec!["-".to_owned(); sites.len()];
    let under_way = Cell::new(0);
    let take_turn = async |(position, site): (usize, char), _| {
        under_way.update(|count| count + 1);
        assert!(under_way.get() <= policy.sites_at_once);
        tokio::time::sleep(Duration::from_millis(1 + position as u64)).await;
        under_way.update(|count| count - 1);
        let outcome = match site {
            'g' => SiteOutcome::Updated,
            'b' => SiteOutcome::Failed,
            _ => SiteOutcome::PassedOver,
        };
        SiteResult::new(position, outcome)
    };
    let note = |result: SiteResult| batches[result.position] = result.batch.unwrap().to_string();
    let left = run_batches(sites.chars().enumerate().collect(), policy, tally, take_turn, note).await;
    assert_eq!(left.len(), batches.iter().filter(|batch| *batch == "-").count());
    batches.concat()
}

#[tokio::test(start_paused = true)]
async fn a_failure_ends_with_its_batch_and_an_offline_site_gives_up_its_place() {
    for (sites, sizes, max_failures, expected) in [
        ("gggggggg", &[1, 2, 100][..], 0, "12233333"),
        ("gggggggg", &[1, 3], 0, "12223334"),
        ("ggg", &[0], 0, "123"),
        ("bggggg", &[1, 2, 100], 0, "1-----"),
        ("gbgggg", &[1, 2, 100], 0, "122---"),
        ("gbgggg", &[1, 2, 100], 1, "122333"),
        ("bbgggg", &[1, 2, 100], 1, "122---"),
        ("oobggg", &[1, 2, 100], 0, "111---"),
        ("goggog", &[1, 2, 100], 0, "122233"),
        ("gboggg", &[1, 2, 100], 0, "122---"),
        ("ooo", &[1], 0, "111"),
    ] {
        let batches = batches_of(sites, &policy(sizes, max_failures), Tally::default()).await;
        assert_eq!(batches, expected, "{sites} in {sizes:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_turn_starts_after_too_many_failures() {
    let narrow = BatchPolicy { sites_at_once: 2, ..policy(&[100], 0) };
    assert_eq!(batches_of("gbgggg", &narrow, Tally::default()).await, "111---");
    assert_eq!(batches_of("ggg", &narrow, Tally { failures: 1, ..Tally::default() }).await, "---");
    for (sites, expected) in [("bggg", "1---"), ("gggg", "1111")] {
        assert_eq!(batches_of(sites, &narrow, Tally { retries: 1, ..Tally::default() }).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_run_gives_each_site_the_batch_that_one_run_would_have() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let sites =
            String::from_iter((0..random.usize(1..9)).map(|_| if random.u8(..5) == 0 { 'b' } else { 'g' }));
        let policy = policy(&Vec::from_iter((0..3).map(|_| random.usize(1..4))), 0);
        let whole = batches_of(&sites, &policy, Tally::default()).await;
        for updated in 0..=sites.find('b').unwrap_or(sites.len()) {
            let rest = batches_of(&sites[updated..], &policy, Tally { updated, ..Tally::default() }).await;
            assert_eq!(rest, whole[updated..], "{sites} in {:?}", policy.sizes);
        }
    }
}

#[test]
fn a_batch_is_a_count_or_a_percentage_that_is_rounded_down() {
    let sizes = ["3", " 10%", "100% "].map(|text| Share::parse_batch(text).unwrap().of(29));
    assert_eq!(sizes, [3, 2, 29]);
    for text in ["", "0", "0%", "101%", "-1", "1.5%", "%", "all"] {
        assert!(Share::parse_batch(text).is_err(), "{text:?}");
    }
}
