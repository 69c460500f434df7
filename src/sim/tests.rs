//! Tests the engine's S3 protocol in virtual time. Also tests that the checker finds violations in
//! runs that must have them.

use super::checker::Breach;
use super::*;

/// Scenarios that break no assumption of the protocol, and so must show no violation.
const SAFE: [Scenario; 4] =
    [Scenario::Resume, Scenario::Stampede, Scenario::Crash, Scenario::Sweep];

/// Returns a bucket model without faults, whose latency is 0.5 to 1.5 times `latency_ms`.
fn model(latency_ms: u64, conditions: Conditions) -> Model {
    Model::new(
        Duration::from_millis(latency_ms / 2)..=Duration::from_millis(latency_ms * 3 / 2),
        conditions,
    )
}

/// Runs `scenario` in memory with four replicas for `seconds` of virtual time, and returns the
/// history.
fn history(scenario: Scenario, seed: u64, seconds: u64, model: &Model) -> History {
    let duration = Some(Duration::from_secs(seconds));
    Simulation { seed, duration, replicas: 4, ..Simulation::new(scenario) }
        .run_in_memory(model)
        .unwrap()
}

/// Asserts that the run had overlaps and lost writes. Returns the broken assumption behind each
/// violation.
fn breaches(report: &Report) -> Vec<Option<Breach>> {
    assert!(report.overlaps > 0 && report.lost_writes > 0, "{report:?}");
    report.violations.iter().map(|violation| violation.breach).collect()
}

/// Runs the `SAFE` scenarios with 160 seeds on a bucket where 3% of the requests go wrong. Asserts
/// that no run has a violation, and that the runs did enough work to prove something.
fn assert_safe_under_faults(conditions: Conditions) {
    let model = Model { fault_rate: 0.03, ..model(40, conditions) };
    let (mut acquisitions, mut errors, mut swept) = (0, 0, 0);
    for seed in 0..160 {
        let report = check(&history(SAFE[seed % SAFE.len()], seed as u64, 45, &model));
        assert!(
            report.violations.is_empty() && report.wrong_offsets == 0,
            "seed {seed}: {report:?}"
        );
        acquisitions += report.acquisitions;
        errors += report.errors;
        swept += report.swept;
    }
    assert!(acquisitions > 1_000 && errors > 100 && swept > 5, "{acquisitions} {errors} {swept}");
}

#[test]
fn many_seeds_with_faults_show_no_violation_with_conditional_deletes() {
    assert_safe_under_faults(Conditions::Delete);
}

#[test]
fn many_seeds_with_faults_show_no_violation_with_conditional_puts_alone() {
    assert_safe_under_faults(Conditions::Put);
}

#[test]
fn the_same_seed_gives_the_same_history() {
    let model = Model { fault_rate: 0.03, ..model(40, Conditions::Put) };
    for scenario in [Scenario::Sweep, Scenario::Holds] {
        let run = |seed| history(scenario, seed, 200, &model);
        assert_eq!(run(7), run(7));
        assert_ne!(run(7).records, run(8).records);
    }
}

#[test]
fn latency_above_the_jitter_is_caught() {
    let run =
        |latency| check(&history(Scenario::Stampede, 1, 600, &model(latency, Conditions::None)));
    assert!(breaches(&run(400)).iter().all(|breach| *breach == Some(Breach::Latency)));
    assert!(run(10).violations.is_empty());
}

#[test]
fn a_pause_past_the_lease_is_caught_and_the_check_stops_some_writes() {
    let report = check(&history(Scenario::Pause, 1, 300, &model(20, Conditions::Delete)));
    assert!(breaches(&report).iter().all(|breach| matches!(breach, Some(Breach::Pause(_)))));
    assert!(report.stopped_writes > 0);
}

#[test]
fn skew_beyond_the_lease_is_caught() {
    let report = check(&history(Scenario::Skew, 1, 120, &model(20, Conditions::Delete)));
    assert!(breaches(&report).iter().any(|breach| matches!(breach, Some(Breach::Skew(_)))));
}

/// A removal relies on If-Match to check that the lease is unchanged. So if the store silently
/// ignores If-Match on DELETE, a sweep can delete a live lease, and the checker must find overlaps.
#[test]
fn a_removal_that_skips_its_recheck_is_caught() {
    let overlaps = |assumed| {
        let model = Model { assumed, ..model(200, Conditions::Put) };
        let simulation = Simulation {
            replicas: 6,
            uploads: 1,
            work: Duration::from_secs(4),
            ..Simulation::new(Scenario::Sweep)
        };
        let simulation = Simulation { duration: Some(Duration::from_secs(3600)), ..simulation };
        check(&simulation.run_in_memory(&model).unwrap()).overlaps
    };
    assert!(overlaps(Conditions::Delete) > 0);
    assert_eq!(overlaps(Conditions::Put), 0);
}

/// Runs the holds scenario once for each seed. Asserts that no run has a violation, and that the
/// runs did enough work to prove something. Half of the seeds run with injected faults, and one
/// seed in four runs on a store without conditional deletes.
fn assert_holds_are_kept(seeds: std::ops::Range<u64>) {
    let mut total = Report::default();
    for seed in seeds {
        let conditions = if seed % 8 < 6 { Conditions::Delete } else { Conditions::Put };
        let fault_rate = if seed % 2 == 0 { 0.0 } else { 0.03 };
        let duration = Some(Duration::from_secs(90));
        let simulation = Simulation { seed, duration, ..Simulation::new(Scenario::Holds) };
        let history = simulation.run_in_memory(&Model { fault_rate, ..model(40, conditions) });
        let report = check(&history.unwrap());
        assert!(report.violations.is_empty(), "seed {seed}: {:#?}", report.violations[0]);
        total.writes += report.writes;
        total.crashes += report.crashes;
        total.stopped_writes += report.stopped_writes;
        total.errors += report.errors;
    }
    let Report { writes, crashes, stopped_writes, errors, .. } = total;
    assert!(writes > 5_000 && crashes > 50 && stopped_writes > 30 && errors > 500, "{total:?}");
}

#[test]
fn holds_are_kept_on_the_first_250_seeds() {
    assert_holds_are_kept(0..250);
}

#[test]
fn holds_are_kept_on_the_next_250_seeds() {
    assert_holds_are_kept(250..500);
}
