//! The rate limit on evictions in each zone. When many nodes fail at once, the fault is more likely
//! the network's, or our own.

#![deny(clippy::indexing_slicing)]

use std::time::Duration;

use plimsoll_model::selectors::Labels;

use crate::args::NodeFlags;

/// Both parts are empty for a node without such labels.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct ZoneName {
    region: String,
    zone: String,
}

impl ZoneName {
    /// As upstream, the older labels win where a node has both.
    pub fn of(labels: &Labels) -> Self {
        let value = |level| {
            let label = |prefix| labels.get(&format!("{prefix}.kubernetes.io/{level}"));
            label("failure-domain.beta")
                .or(label("topology"))
                .cloned()
                .unwrap_or_default()
        };
        Self {
            region: value("region"),
            zone: value("zone"),
        }
    }
}

/// How many of a zone's nodes are Ready, and how many aren't.
#[derive(Clone, Copy, Debug, Default)]
pub struct Zone {
    ready: usize,
    not_ready: usize,
}

impl Zone {
    pub fn add_node(&mut self, is_ready: bool) {
        let count = if is_ready {
            &mut self.ready
        } else {
            &mut self.not_ready
        };
        *count = count.saturating_add(1);
    }

    pub fn is_down(self) -> bool {
        self.ready == 0 && self.not_ready > 0
    }

    /// How many nodes a second may start to lose their pods. A zone that is all down keeps the
    /// normal rate, since its pods can go to the other zones.
    fn eviction_rate(self, flags: &NodeFlags) -> f64 {
        let size = self.ready.saturating_add(self.not_ready);
        // This divides, because 0.55 times 100 is a little more than 55.
        let share = self.not_ready as f32 / size as f32;
        let is_unhealthy = self.not_ready > 2 && share >= flags.unhealthy_zone_threshold;
        if !is_unhealthy || self.is_down() {
            flags.node_eviction_rate
        } else if size > flags.large_cluster_size_threshold {
            flags.secondary_node_eviction_rate
        } else {
            0.0
        }
    }

    /// The time from one node's eviction to the next. `None` if there are to be none.
    pub fn eviction_interval(self, flags: &NodeFlags) -> Option<Duration> {
        Duration::try_from_secs_f64(1.0 / self.eviction_rate(flags)).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unhealthy_zone_slows_down_or_stops() {
        let flags = NodeFlags::from_line("");
        for (ready, not_ready, rate) in [
            (9, 1, 0.1),
            (1, 2, 0.1),
            (4, 6, 0.0),
            (40, 60, 0.01),
            (45, 55, 0.01),
            (0, 10, 0.1),
        ] {
            let zone = Zone { ready, not_ready };
            assert_eq!(zone.eviction_rate(&flags), rate, "{zone:?}");
        }
    }

    #[test]
    fn a_rate_that_is_no_positive_number_evicts_nothing() {
        let zone = Zone {
            ready: 9,
            not_ready: 1,
        };
        for rate in ["0", "-1", "NaN", "1e-300"] {
            let flags = NodeFlags::from_line(&format!("--node-eviction-rate={rate}"));
            assert_eq!(zone.eviction_interval(&flags), None, "{rate}");
        }
    }

    #[test]
    fn the_older_labels_name_a_zone_too() {
        let labels = [
            ("failure-domain.beta.kubernetes.io/zone".into(), "a".into()),
            ("topology.kubernetes.io/region".into(), "r".into()),
        ];
        let name = ZoneName::of(&labels.into());
        assert_eq!([name.region, name.zone], ["r", "a"]);
    }
}
