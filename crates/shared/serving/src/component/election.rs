//! Upstream's `--leader-elect` flags.

use std::time::Duration;

use plimsoll_api::leader::Election;
use plimsoll_config::duration::parse_non_negative;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Leader election")]
pub struct ElectionFlags {
    /// Act only while holding the Lease [default: true]
    #[arg(
        long,
        value_name = "BOOL",
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "true"
    )]
    leader_elect: Option<bool>,
    /// How long others wait after the last renewal [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = parse_non_negative)]
    leader_elect_lease_duration: Option<Duration>,
    /// How long the leader goes on without one [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_non_negative)]
    leader_elect_renew_deadline: Option<Duration>,
    /// The time between tries [default: 2s]
    #[arg(long, value_name = "DURATION", value_parser = parse_non_negative)]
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

/// Times with which a leader could outlast its Lease. The caller adds the name of the renew
/// deadline's flag or field.
#[derive(Debug, thiserror::Error)]
#[error(
    "{renew_deadline:?} must lie between the retry period, {retry_period:?}, which can't be zero, \
     and the lease duration, {lease_duration:?}"
)]
pub struct InvalidRenewDeadline {
    retry_period: Duration,
    renew_deadline: Duration,
    lease_duration: Duration,
}

impl ElectionFlags {
    /// Overrides `is_enabled` and `base`, which come from a configuration file or the defaults,
    /// with the flags that were given. It returns `None` if there is to be no election.
    pub fn apply(
        &self,
        is_enabled: bool,
        base: Election,
    ) -> Result<Option<Election>, InvalidRenewDeadline> {
        if !self.leader_elect.unwrap_or(is_enabled) {
            return Ok(None);
        }
        let lease_duration = self
            .leader_elect_lease_duration
            .unwrap_or(base.lease_duration);
        let renew_deadline = self
            .leader_elect_renew_deadline
            .unwrap_or(base.renew_deadline);
        let retry_period = self.leader_elect_retry_period.unwrap_or(base.retry_period);
        let is_in_order = retry_period < renew_deadline && renew_deadline < lease_duration;
        if retry_period.is_zero() || !is_in_order {
            return Err(InvalidRenewDeadline {
                retry_period,
                renew_deadline,
                lease_duration,
            });
        }
        let namespace = self.leader_elect_resource_namespace.clone();
        let name = self.leader_elect_resource_name.clone();
        Ok(Some(Election {
            namespace: namespace.unwrap_or(base.namespace),
            name: name.unwrap_or(base.name),
            lease_duration,
            renew_deadline,
            retry_period,
        }))
    }
}
