//! The brakes on eviction. When many nodes fail at once, the fault is more likely the network's, or our own.

use crate::args::NodeFlags;

#[derive(Clone, Copy, Debug, Default)]
pub struct Zone {
    pub ready: usize,
    pub failed: usize,
}

impl Zone {
    pub fn is_down(self) -> bool {
        self.ready == 0 && self.failed > 0
    }

    /// Nodes a second whose pods may start to be evicted. A zone that is all down is left at the normal rate, since its
    /// pods can go to the others.
    pub fn rate(self, flags: &NodeFlags) -> f64 {
        let size = self.ready + self.failed;
        let is_unhealthy = self.failed > 2 && self.failed as f64 >= flags.unhealthy_zone_threshold * size as f64;
        match is_unhealthy && !self.is_down() {
            false => flags.node_eviction_rate,
            true if size > flags.large_cluster_size_threshold => flags.secondary_node_eviction_rate,
            true => 0.0,
        }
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
        let rates =
            [(9, 1), (1, 2), (4, 6), (40, 60), (0, 10)].map(|(ready, failed)| Zone { ready, failed }.rate(&flags));
        assert_eq!(rates, [0.1, 0.1, 0.0, 0.01, 0.1]);
    }
}
