//! The budget's arithmetic, at chosen times.

use super::*;
use proptest::prelude::*;

const MS: Duration = Duration::from_millis(1);
const START: Time = Time(0);
const FAST: Class = Class {
    lane: Lane::Fast,
    cost: QUERY,
};
const SLOW: Class = Class {
    lane: Lane::Slow,
    cost: QUERY,
};

fn budget(rate: Option<f64>, instances: u32) -> Budget {
    Budget::new(Limits {
        max_queries: 8,
        fleet_max_queries: 64,
        rate,
        instances,
        queue: 100,
    })
}

fn permits(budget: &mut Budget, class: Class, now: Time) -> usize {
    (0..1000)
        .take_while(|_| budget.take_permit(class, false, now).is_ok())
        .count()
}

fn admitted(budget: &mut Budget, class: Class, awaited: bool, patience: Duration) -> usize {
    (0..)
        .take_while(|&ahead| budget.admit(class, awaited, ahead, patience, START).is_ok())
        .count()
}

fn trip(budget: &mut Budget) {
    let opened = [(); 6].map(|()| budget.report(Outcome::Failed, MS, START));
    assert_eq!(opened, [false, false, false, false, true, false]);
}

#[test]
fn a_share_follows_the_instances_declared_or_seen_and_is_at_least_one() {
    for (declared, seen, share) in [(1, 1, 8), (16, 2, 4), (2, 32, 2), (21, 1, 3), (500, 1, 1)] {
        let mut budget = budget(None, declared);
        budget.instances_seen = seen;
        assert_eq!(permits(&mut budget, FAST, START), share);
    }
}

#[test]
fn the_slow_lane_has_a_quarter_and_yields_to_the_fast_one() {
    let mut budget = budget(None, 1);
    budget.fast_waiting = 1;
    assert_eq!(permits(&mut budget, SLOW, START), 0);
    budget.fast_waiting = 0;
    assert_eq!(permits(&mut budget, SLOW, START), 2);
    assert_eq!(permits(&mut budget, FAST, START), 6);
}

#[test]
fn unknown_keys_and_refreshes_leave_half_of_the_queue_to_readers() {
    for (class, awaited) in [(SLOW, true), (FAST, false)] {
        let mut budget = budget(None, 1);
        assert_eq!(admitted(&mut budget, class, awaited, 60_000 * MS), 50);
        assert_eq!(admitted(&mut budget, FAST, true, 60_000 * MS), 50);
    }
}

#[test]
fn a_key_that_cannot_leave_in_time_is_not_queued() {
    // Eight batches leave every 20 ms.
    assert_eq!(admitted(&mut budget(None, 1), FAST, true, 50 * MS), 24);
    assert_eq!(admitted(&mut budget(None, 1), FAST, false, 50 * MS), 16);

    let mut budget = budget(Some(1.0), 1);
    assert_eq!(admitted(&mut budget, FAST, true, 900 * MS), 1);
    assert_eq!(permits(&mut budget, FAST, START), 1);
    assert_eq!(admitted(&mut budget, FAST, true, 900 * MS), 0);
}

#[test]
fn a_permit_that_made_no_query_gives_its_token_back() {
    let mut budget = budget(Some(1.0), 1);
    for queried in [false, true] {
        assert_eq!(permits(&mut budget, FAST, START), 1);
        budget.return_permit(FAST, queried);
    }
    assert_eq!(budget.take_token(Lane::Fast, START), Err(START + 1000 * MS));
}

#[test]
fn an_open_breaker_lets_one_probe_through_and_closes_on_its_answer() {
    let mut budget = budget(None, 1);
    trip(&mut budget);
    assert_eq!(admitted(&mut budget, FAST, true, 1000 * MS), 0);
    assert_eq!(permits(&mut budget, FAST, START + 499 * MS), 0);
    assert_eq!(permits(&mut budget, FAST, START + 500 * MS), 1);
    budget.report(Outcome::Answered, MS, START + 501 * MS);
    assert_eq!(permits(&mut budget, FAST, START + 501 * MS), 7);
    assert!(!budget.report(Outcome::Failed, MS, START + 502 * MS));
}

proptest! {
    #![proptest_config(crate::seeded::cases(100))]

    /// However greedy the caller, no stretch of time has more than its share of the rate and the
    /// bucket's depth.
    #[test]
    fn the_bucket_keeps_to_the_rate(
        rate in 1.0..400.0_f64,
        instances in 1..5_u32,
        slow: bool,
        pauses in prop::collection::vec(0..100_u32, 1..100),
    ) {
        let mut budget = budget(Some(rate), instances);
        let lane = if slow { Lane::Slow } else { Lane::Fast };
        let share = rate / f64::from(instances * if slow { SLOW_SHARE } else { 1 });
        let (mut now, mut taken) = (START, Vec::new());
        for pause in pauses {
            now = now + pause * MS;
            while budget.take_token(lane, now).is_ok() {
                taken.push(now);
            }
        }
        for (first, from) in taken.iter().enumerate().step_by(7) {
            for (count, to) in (1..).zip(&taken[first..]) {
                let most = share * (*to - *from).as_secs_f64() + (share / 10.0).max(1.0);
                prop_assert!(f64::from(count) <= most + 0.01);
            }
        }
        // Tokens are lost only while the caller is away, which is at most as long as the depth.
        prop_assert!(taken.len() as f64 + 1.0 >= share * (now - START).as_secs_f64() / 2.0);
    }
}
