//! The flags for leader election.

use std::time::Duration;

use plimsoll_api::leader::Election;
use plimsoll_config::duration::span;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Leader election")]
pub struct ElectionFlags {
    /// Act only while holding the Lease [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    leader_elect: Option<bool>,
    /// How long others wait after the last renewal [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = span)]
    leader_elect_lease_duration: Option<Duration>,
    /// How long the leader goes on without one [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = span)]
    leader_elect_renew_deadline: Option<Duration>,
    /// The time between tries [default: 2s]
    #[arg(long, value_name = "DURATION", value_parser = span)]
    leader_elect_retry_period: Option<Duration>,
    /// The Lease's name [default: upstream's]
    #[arg(long, value_name = "NAME")]
    leader_elect_resource_name: Option<String>,
    /// Its namespace [default: kube-system]
    #[arg(long, value_name = "NAMESPACE")]
    leader_elect_resource_namespace: Option<String>,
    #[arg(long, hide = true, value_parser = ["leases"])]
    leader_elect_resource_lock: Option<String>,
}

impl ElectionFlags {
    /// Lays the flags over what a file or the defaults say. The error is about the renew deadline.
    pub fn over(&self, elects: bool, base: Election) -> Result<Option<Election>, String> {
        if !self.leader_elect.unwrap_or(elects) {
            return Ok(None);
        }
        let lease_duration = self
            .leader_elect_lease_duration
            .unwrap_or(base.lease_duration);
        let renew_deadline = self
            .leader_elect_renew_deadline
            .unwrap_or(base.renew_deadline);
        let retry_period = self.leader_elect_retry_period.unwrap_or(base.retry_period);
        if retry_period.is_zero()
            || retry_period >= renew_deadline
            || renew_deadline >= lease_duration
        {
            return Err(format!(
                "{renew_deadline:?} must lie between the retry period, {retry_period:?}, which \
                 can't be zero, and the lease duration, {lease_duration:?}"
            ));
        }
        let namespace = self
            .leader_elect_resource_namespace
            .clone()
            .unwrap_or(base.namespace);
        let name = self.leader_elect_resource_name.clone().unwrap_or(base.name);
        Ok(Some(Election {
            namespace,
            name,
            lease_duration,
            renew_deadline,
            retry_period,
        }))
    }
}
