//! The brakes on eviction. When many nodes fail at once, the fault is more likely the network's, or
//! our own.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::time::Duration;

use plimsoll_model::selectors::Labels;

use crate::args::NodeFlags;

/// A region, and a zone in it.
pub type ZoneName = [String; 2];

/// As upstream, the older labels win where a node has both.
pub fn zone_of(labels: &Labels) -> ZoneName {
    ["region", "zone"].map(|level| {
        let label = |prefix| labels.get(&format!("{prefix}.kubernetes.io/{level}"));
        label("failure-domain.beta")
            .or(label("topology"))
            .cloned()
            .unwrap_or_default()
    })
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Zone {
    pub ready: usize,
    pub failed: usize,
}

impl Zone {
    pub fn count(&mut self, is_ready: bool) {
        let nodes = if is_ready {
            &mut self.ready
        } else {
            &mut self.failed
        };
        *nodes = nodes.saturating_add(1);
    }

    pub fn is_down(self) -> bool {
        self.ready == 0 && self.failed > 0
    }

    /// Nodes a second whose pods may start to be evicted. A zone that is all down is left at the
    /// normal rate, since its pods can go to the others.
    fn rate(self, flags: &NodeFlags) -> f64 {
        let size = self.ready.saturating_add(self.failed);
        // A quotient, since 0.55 times 100 is a little more than 55.
        let is_unhealthy =
            self.failed > 2 && self.failed as f32 / size as f32 >= flags.unhealthy_zone_threshold;
        match is_unhealthy && !self.is_down() {
            false => flags.node_eviction_rate,
            true if size > flags.large_cluster_size_threshold => flags.secondary_node_eviction_rate,
            true => 0.0,
        }
    }

    /// Between one node's eviction and the next. `None` if there are to be none.
    pub fn pause(self, flags: &NodeFlags) -> Option<Duration> {
        Duration::try_from_secs_f64(1.0 / self.rate(flags)).ok()
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        flags: NodeFlags,
    }

    #[test]
    fn an_unhealthy_zone_slows_down_or_stops() {
        let flags = Line::parse_from(["controllers"]).flags;
        let rates = [(9, 1), (1, 2), (4, 6), (40, 60), (45, 55), (0, 10)]
            .map(|(ready, failed)| Zone { ready, failed }.rate(&flags));
        assert_eq!(rates, [0.1, 0.1, 0.0, 0.01, 0.01, 0.1]);
    }

    #[test]
    fn a_rate_that_is_no_positive_number_evicts_nothing() {
        for rate in ["0", "-1", "NaN", "1e-300"] {
            let flags =
                Line::parse_from(["controllers", &format!("--node-eviction-rate={rate}")]).flags;
            assert_eq!(
                Zone {
                    ready: 9,
                    failed: 1
                }
                .pause(&flags),
                None,
                "{rate}"
            );
        }
    }

    #[test]
    fn the_older_labels_name_a_zone_too() {
        let labels = [
            ("failure-domain.beta.kubernetes.io/zone", "a"),
            ("topology.kubernetes.io/region", "r"),
        ];
        assert_eq!(
            zone_of(&labels.map(|(key, value)| (key.into(), value.into())).into()),
            ["r", "a"]
        );
    }
}
