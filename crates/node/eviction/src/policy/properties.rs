//! Property tests of the eviction rules, with amounts up to the limits of their types.

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{from_value, json};
use tokio::time::Instant;

use super::{
    interval, messages,
    rank::{self, Candidate},
    signal::{Observations, Signal},
    storage_limits::{PodStorageUsage, StorageLimits},
    thresholds,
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
        let name = signal.config_name();
        let mut states = thresholds::states(&[(name, threshold)], &[], &[(name, reclaim)]);
        let observations = Observations::of(&[(signal, available, capacity)]);
        for met in thresholds::observe(&mut states, &observations, Instant::now()).1 {
            prop_assert!(available < met.threshold && met.threshold <= met.goal);
            let candidate = Candidate { priority: 0, request: capacity, usage: Some(usage) };
            prop_assert!(messages::threshold_met(&met, &candidate).contains(signal.name()));
        }
        let interval = interval::next_interval(&states, &Observations::default(), &observations);
        prop_assert!((50..=2000).contains(&interval.as_millis()));
    }

    #[test]
    fn a_pod_within_its_request_goes_only_when_none_is_above(
        pods in vec((any::<i32>(), amount(), amount()), 1..20),
    ) {
        let candidate = |&(priority, request, usage)| {
            Candidate { priority, request, usage: Some(usage) }
        };
        let candidates: Vec<_> = pods.iter().map(candidate).collect();
        let is_above = |candidate: &Candidate| candidate.usage > Some(candidate.request);
        if candidates.iter().any(is_above) {
            prop_assert!(is_above(&candidates[rank::first(&candidates).unwrap()]));
        }
    }

    #[test]
    fn a_pod_that_stores_nothing_is_within_any_limits(sizes in vec(quantity(), 1..20)) {
        let container = |size| {
            json!({"name": "c".repeat(63), "resources": {"limits": {"ephemeral-storage": size}}})
        };
        let volume = |size| json!({"name": "v", "emptyDir": {"sizeLimit": size}});
        let containers: Vec<_> = sizes.iter().map(container).collect();
        let volumes: Vec<_> = sizes.iter().map(volume).collect();
        let spec = from_value(json!({
            "containers": containers, "initContainers": containers, "volumes": volumes,
        }));
        if let Some(limits) = StorageLimits::of(&spec.unwrap()) {
            prop_assert!(limits.headroom(&PodStorageUsage::default(), false).is_ok());
        }
    }
}
