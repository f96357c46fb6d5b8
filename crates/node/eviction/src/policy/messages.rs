//! The messages of evicted pods. Each begins as kubelet's does, since alerts match on that.

use super::{rank::Candidate, signal::Signal, thrashing::Thrashing, thresholds::MetThreshold};

/// Formats bytes as a quantity, in the largest unit that is exact, or else in whole KiB.
pub fn bytes(count: u64) -> String {
    let units = [
        ("Gi", 1 << 30),
        ("Mi", 1 << 20),
        ("Ki", 1 << 10),
        ("G", 1_000_000_000),
        ("M", 1_000_000),
        ("k", 1000),
    ];
    match units
        .into_iter()
        .find(|(_, size)| count >= *size && count.is_multiple_of(*size))
    {
        Some((unit, size)) => format!("{}{unit}", count / size),
        None if count >= 1 << 20 => format!("{}Ki", count >> 10),
        None => count.to_string(),
    }
}

/// The message for a pod that is evicted because a threshold was met.
pub fn threshold_met(met: &MetThreshold, candidate: &Candidate) -> String {
    let MetThreshold {
        signal,
        observation,
        threshold,
        goal,
        grace,
        ..
    } = *met;
    let amount = |count: u64| {
        if signal.is_bytes() {
            bytes(count)
        } else {
            count.to_string()
        }
    };
    let kind = grace.map_or("hard threshold".into(), |grace| {
        format!("soft threshold, met for {grace:?}")
    });
    let goal = if goal > threshold {
        format!(", to be brought up to {}", amount(goal))
    } else {
        String::new()
    };
    let scope = if signal == Signal::AllocatablePidAvailable {
        " in the pods' cgroup"
    } else {
        ""
    };
    let usage = match candidate.usage {
        Some(usage) if signal.is_bytes() => {
            format!(
                "The pod was using {}, request is {}. ",
                bytes(usage),
                bytes(candidate.request)
            )
        }
        Some(usage) => format!("The pod was using {usage}. "),
        None => String::new(),
    };
    format!(
        "The node was low on resource: {}. Threshold quantity: {}, available: {}. Signal: \
         {}{scope} ({kind}), capacity: {}{goal}. {usage}",
        signal.resource_name(),
        amount(threshold),
        amount(observation.available),
        signal.name(),
        amount(observation.capacity),
    )
}

/// The message for a pod that is evicted because the page cache was thrashing.
pub fn thrashing(found: &Thrashing, candidate: &Candidate) -> String {
    let Thrashing {
        signal,
        observation,
        totals,
    } = found;
    let whole = |count: u64| format!("{}Mi", count >> 20);
    let stall = match totals.stall {
        Some(share) => format!("a pod waited for memory {:.0}% of the time", share * 100.0),
        None => "pressure stall information (PSI) is unavailable".into(),
    };
    format!(
        "The node was low on resource: memory. Its cache was thrashing: in {}s pods read {} again \
         that had just been dropped, and {stall}. The cache had {} of {} {}. The pod was using {} \
         with its cache, request is {}. ",
        totals.time.as_secs(),
        whole(totals.refaulted),
        whole(observation.cache),
        if *signal == Signal::AllocatableMemoryAvailable {
            "the pods'"
        } else {
            "the node's"
        },
        whole(observation.capacity),
        whole(candidate.usage.unwrap_or_default()),
        bytes(candidate.request),
    )
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::policy::{MIB, signal::Observation, thrashing::RefaultSample};

    const CANDIDATE: Candidate = Candidate {
        priority: 0,
        request: 64 * MIB,
        usage: Some(300 * MIB + 4096),
    };
    const OBSERVATION: Observation = Observation {
        available: 90 * MIB,
        capacity: 1024 * MIB,
        cache: 80 * MIB,
    };

    #[test]
    fn limits_read_as_they_were_written() {
        let formatted = [0, 5, 2048, 100 * MIB, 3 << 30, 500_000_000, 5 * MIB + 1].map(bytes);
        assert_eq!(
            formatted,
            ["0", "5", "2Ki", "100Mi", "3Gi", "500M", "5120Ki"]
        );
    }

    #[test]
    fn a_breach_gives_its_figures() {
        let soft = MetThreshold {
            signal: Signal::MemoryAvailable,
            observation: OBSERVATION,
            threshold: 100 * MIB,
            goal: 150 * MIB,
            grace: Some(Duration::from_secs(90)),
            new: true,
        };
        assert_eq!(
            threshold_met(&soft, &CANDIDATE),
            "The node was low on resource: memory. Threshold quantity: 100Mi, available: 90Mi. \
             Signal: memory.available (soft threshold, met for 90s), capacity: 1Gi, to be brought \
             up to 150Mi. The pod was using 307204Ki, request is 64Mi. "
        );
        let observation = Observation {
            available: 7,
            capacity: 2048,
            cache: 0,
        };
        let hard = MetThreshold {
            signal: Signal::PidAvailable,
            observation,
            threshold: 9,
            goal: 9,
            grace: None,
            new: true,
        };
        assert_eq!(
            threshold_met(
                &hard,
                &Candidate {
                    usage: Some(1024),
                    ..CANDIDATE
                }
            ),
            "The node was low on resource: pids. Threshold quantity: 9, available: 7. Signal: \
             pid.available (hard threshold), capacity: 2048. The pod was using 1024. "
        );
    }

    #[test]
    fn thrashing_gives_its_figures() {
        let totals = RefaultSample {
            time: Duration::from_secs(10),
            refaulted: 900 * MIB,
            stall: Some(0.42),
        };
        assert_eq!(
            thrashing(
                &Thrashing {
                    signal: Signal::AllocatableMemoryAvailable,
                    observation: OBSERVATION,
                    totals
                },
                &CANDIDATE
            ),
            "The node was low on resource: memory. Its cache was thrashing: in 10s pods read \
             900Mi again that had just been dropped, and a pod waited for memory 42% of the time. \
             The cache had 80Mi of the pods' 1024Mi. The pod was using 300Mi with its cache, \
             request is 64Mi. "
        );
    }
}
