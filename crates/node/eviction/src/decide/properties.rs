//! What holds for any amounts, up to the limits of their types.

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{from_value, json};
use tokio::time::Instant;

use super::{
    limits::{Footprint, Limits},
    pace,
    rank::{self, Claim},
    signal::{Readings, Signal},
    thresholds, words,
};

fn amount() -> impl Strategy<Value = u64> {
    prop_oneof![
        select(vec![0, 1, 1 << 30, i64::MAX as u64, u64::MAX]),
        any::<u64>()
    ]
}

fn quantity() -> impl Strategy<Value = &'static str> {
    select(vec![
        "0",
        "1n",
        "1",
        "1Gi",
        "8Ei",
        "9223372036854775807",
        "1e30",
    ])
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_pod_is_due_only_below_the_threshold(
        signal in select(Signal::ALL.to_vec()),
        threshold in prop_oneof![quantity(), select(vec!["0.0001%", "99.999%"])],
        reclaim in quantity(),
        (available, capacity, usage) in (amount(), amount(), amount()),
    ) {
        let mut rules = thresholds::rules(&[(signal.setting(), threshold)], &[], &[(signal.setting(), reclaim)]);
        let readings = Readings::of(&[(signal, available, capacity)]);
        for breach in thresholds::observe(&mut rules, &readings, Instant::now()).1 {
            prop_assert!(available < breach.threshold && breach.threshold <= breach.goal);
            let claim = Claim { priority: 0, request: capacity, usage: Some(usage) };
            prop_assert!(words::breach(&breach, &claim).contains(signal.name()));
        }
        prop_assert!((50..=2000).contains(&pace::pause(&rules, &Readings::default(), &readings).as_millis()));
    }

    #[test]
    fn a_pod_within_its_request_goes_only_when_none_is_above(pods in vec((any::<i32>(), amount(), amount()), 1..20)) {
        let claim = |&(priority, request, usage)| Claim { priority, request, usage: Some(usage) };
        let claims: Vec<_> = pods.iter().map(claim).collect();
        let is_above = |claim: &Claim| claim.usage > Some(claim.request);
        if claims.iter().any(is_above) {
            prop_assert!(is_above(&claims[rank::first(&claims).unwrap()]));
        }
    }

    #[test]
    fn a_pod_that_stores_nothing_is_within_any_limits(sizes in vec(quantity(), 1..20)) {
        let container = |size| json!({"name": "c".repeat(63), "resources": {"limits": {"ephemeral-storage": size}}});
        let volume = |size| json!({"name": "v", "emptyDir": {"sizeLimit": size}});
        let containers: Vec<_> = sizes.iter().map(container).collect();
        let volumes: Vec<_> = sizes.iter().map(volume).collect();
        let spec = from_value(json!({"containers": containers, "initContainers": containers, "volumes": volumes}));
        if let Some(limits) = Limits::of(&spec.unwrap()) {
            prop_assert!(limits.headroom(&Footprint::default(), false).is_ok());
        }
    }
}
