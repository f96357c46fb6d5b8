//! The flags of the horizontal pod autoscaler.

use std::time::Duration;

use plimsoll_config::duration::parse_non_negative;

use super::duration::period;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Autoscaling")]
pub struct AutoscalingFlags {
    /// How often each autoscaler is reconciled
    #[arg(
        long = "horizontal-pod-autoscaler-sync-period",
        value_name = "DURATION",
        default_value = "15s",
        value_parser = period
    )]
    pub period: Duration,
    /// How long the highest recent recommendation holds
    #[arg(
        long = "horizontal-pod-autoscaler-downscale-stabilization",
        value_name = "DURATION",
        default_value = "5m",
        value_parser = parse_non_negative
    )]
    pub stabilization: Duration,
    /// The share by which usage may miss its target
    #[arg(
        long = "horizontal-pod-autoscaler-tolerance",
        value_name = "SHARE",
        default_value_t = 0.1
    )]
    pub tolerance: f64,
    /// For this long after its start, a pod's CPU counts only from when it is Ready
    #[arg(
        long = "horizontal-pod-autoscaler-cpu-initialization-period",
        value_name = "DURATION",
        default_value = "5m",
        value_parser = parse_non_negative
    )]
    pub warm_up: Duration,
    /// A pod that has been unready since this soon after its start never was Ready
    #[arg(
        long = "horizontal-pod-autoscaler-initial-readiness-delay",
        value_name = "DURATION",
        default_value = "30s",
        value_parser = parse_non_negative
    )]
    pub readiness_delay: Duration,
}
