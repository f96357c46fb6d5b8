//! The flags of the node lifecycle controller, and for nodes' pod CIDRs.

use std::time::Duration;

use ipnet::IpNet;

use super::duration::period;

#[derive(Debug, thiserror::Error)]
pub enum CidrFlagsError {
    #[error("--allocate-node-cidrs: needs --cluster-cidr, with one range or one of each family")]
    ClusterCidr,
    #[error("--node-cidr-mask-size: {range} has no parts of /{size}")]
    MaskSize { range: IpNet, size: u8 },
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Nodes")]
pub struct NodeFlags {
    /// How long a node may be silent
    #[arg(long, value_name = "DURATION", default_value = "50s", value_parser = period)]
    pub node_monitor_grace_period: Duration,
    /// The same, for one that has never reported
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = period)]
    pub node_startup_grace_period: Duration,
    /// Failed nodes a second, in each zone, whose pods start to be evicted
    #[arg(long, value_name = "NUMBER", default_value_t = 0.1)]
    pub node_eviction_rate: f64,
    /// The same in a large zone that is unhealthy. In a small one it is 0
    #[arg(long, value_name = "NUMBER", default_value_t = 0.01)]
    pub secondary_node_eviction_rate: f64,
    /// A zone with more nodes than this is large
    #[arg(long, value_name = "NUMBER", default_value_t = 50)]
    pub large_cluster_size_threshold: usize,
    /// A zone is unhealthy once this share of its nodes, and at least three, have failed
    #[arg(long, value_name = "SHARE", default_value_t = 0.55)]
    pub unhealthy_zone_threshold: f32,
    /// Give each node a part of --cluster-cidr
    #[arg(
        long,
        value_name = "BOOL",
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "true"
    )]
    pub allocate_node_cidrs: Option<bool>,
    /// The pods' range, or one of each family
    #[arg(long, value_name = "LIST", value_delimiter = ',', action = clap::ArgAction::Set)]
    pub cluster_cidr: Vec<IpNet>,
    /// Ranges that no node gets a part of
    #[arg(long, value_name = "LIST", value_delimiter = ',', action = clap::ArgAction::Set)]
    pub service_cluster_ip_range: Vec<IpNet>,
    /// The prefix length of a node's part, in a cluster of one family
    #[arg(
        long,
        value_name = "BITS",
        conflicts_with_all = ["node_cidr_mask_size_ipv4", "node_cidr_mask_size_ipv6"]
    )]
    node_cidr_mask_size: Option<u8>,
    #[arg(long, value_name = "BITS", default_value_t = 24)]
    node_cidr_mask_size_ipv4: u8,
    #[arg(long, value_name = "BITS", default_value_t = 64)]
    node_cidr_mask_size_ipv6: u8,
}

impl NodeFlags {
    pub fn mask_size(&self, range: &IpNet) -> u8 {
        let of_family = if range.addr().is_ipv4() {
            self.node_cidr_mask_size_ipv4
        } else {
            self.node_cidr_mask_size_ipv6
        };
        self.node_cidr_mask_size.unwrap_or(of_family)
    }

    pub(super) fn validate(&self) -> Result<(), CidrFlagsError> {
        if self.allocate_node_cidrs != Some(true) {
            return Ok(());
        }
        match self.cluster_cidr[..] {
            [_] => {}
            [first, second] if first.addr().is_ipv4() != second.addr().is_ipv4() => {}
            _ => return Err(CidrFlagsError::ClusterCidr),
        }
        for &range in &self.cluster_cidr {
            let size = self.mask_size(&range);
            range
                .subnets(size)
                .map_err(|_| CidrFlagsError::MaskSize { range, size })?;
        }
        Ok(())
    }
}

#[cfg(test)]
impl NodeFlags {
    /// The flags of this command line, with defaults for the rest.
    pub fn from_line(line: &str) -> Self {
        use clap::{Args, Command, FromArgMatches};
        let command = Self::augment_args(Command::new("controllers").no_binary_name(true));
        Self::from_arg_matches(&command.get_matches_from(line.split_whitespace())).unwrap()
    }
}
