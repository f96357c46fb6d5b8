//! kube-controller-manager's command line.

mod autoscaling;
mod duration;
mod nodes;
mod signing;

use std::path::PathBuf;
use std::time::Duration;

use plimsoll_pki::{PrivateKey, read_file};
use plimsoll_serving::ClientCas;
use plimsoll_serving::component::{
    ElectionFlags, IgnoredFlagNames, IgnoredFlags, SecureServingFlags,
};

pub use self::autoscaling::AutoscalingFlags;
use self::duration::period;
use self::nodes::CidrFlagsError;
pub use self::nodes::NodeFlags;
use self::signing::{SignerError, SigningFlags};

/// Run the controllers, in place of kube-controller-manager and with its flags
#[derive(Debug, clap::Args)]
#[command(version, args_override_self = true)]
#[command(
    after_help = "kube-controller-manager's other flags are accepted, with a warning that \
                  they have no effect."
)]
pub struct Args {
    /// How to reach the API server [default: as kubectl finds it, or the pod's identity]
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// The API server, in place of the kubeconfig's
    #[arg(long, value_name = "URL")]
    pub(crate) master: Option<String>,
    /// Which to run: * is all that are on by default, NAME adds one, and -NAME takes one away
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "*",
        allow_hyphen_values = true
    )]
    pub(crate) controllers: Vec<String>,
    /// Let each controller write as its own service account in kube-system
    #[arg(
        long,
        value_name = "BOOL",
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "true"
    )]
    pub(crate) use_service_account_credentials: Option<bool>,
    /// Requests a second, for each controller
    #[arg(
        long,
        value_name = "NUMBER",
        default_value_t = 20.0,
        allow_negative_numbers = true
    )]
    pub(crate) kube_api_qps: f64,
    /// Requests at once, for each controller
    #[arg(long, value_name = "NUMBER", default_value_t = 30)]
    pub(crate) kube_api_burst: u32,
    /// What pods are to trust the API server by [default: the kubeconfig's authority]
    #[arg(long, value_name = "FILE")]
    pub(crate) root_ca_file: Option<PathBuf>,
    /// Signs the tokens in service accounts' Secrets. Without it, none are filled in
    #[arg(long, value_name = "FILE")]
    pub(crate) service_account_private_key_file: Option<PathBuf>,
    /// How many ended pods to keep. 0 keeps all
    #[arg(
        long,
        value_name = "NUMBER",
        default_value_t = 12500,
        allow_negative_numbers = true
    )]
    pub(crate) terminated_pod_gc_threshold: i64,
    /// How often each quota is counted anew
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = period)]
    pub(crate) resource_quota_sync_period: Duration,
    /// How long until an unused legacy token is invalidated, and from then until it is deleted
    #[arg(long, value_name = "DURATION", default_value = "8760h", value_parser = period)]
    pub(crate) legacy_service_account_token_clean_up_period: Duration,
    /// The most endpoints in one EndpointSlice
    #[arg(
        long,
        value_name = "NUMBER",
        default_value_t = 100,
        value_parser = clap::value_parser!(u16).range(1..=1000)
    )]
    pub(crate) max_endpoints_per_slice: u16,
    /// 4 or more adds a log line for each failure
    #[arg(short, long, value_name = "LEVEL", default_value_t = 0)]
    pub(crate) v: u32,
    /// The format of the log: text or json
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub(crate) logging_format: plimsoll_base::logging::Format,
    #[arg(long, hide = true, value_parser = ["", "external"])]
    cloud_provider: Option<String>,
    #[arg(long, hide = true, value_parser = ["RangeAllocator"])]
    cidr_allocator_type: Option<String>,
    #[arg(
        long,
        hide = true,
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "true"
    )]
    pub(crate) enable_garbage_collector: Option<bool>,
    #[arg(
        long,
        hide = true,
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "true"
    )]
    pub(crate) enable_dynamic_provisioning: Option<bool>,
    #[command(flatten)]
    pub(crate) nodes: NodeFlags,
    #[command(flatten)]
    pub(crate) signing: SigningFlags,
    #[command(flatten)]
    pub(crate) autoscaling: AutoscalingFlags,
    #[command(flatten)]
    pub(crate) election: ElectionFlags,
    #[command(flatten)]
    pub(crate) port: SecureServingFlags,
    #[command(flatten)]
    pub(crate) ignored: IgnoredFlags<Self>,
}

impl IgnoredFlagNames for Args {
    const SWITCHES: &str = "configure-cloud-routes disable-attach-detach-reconcile-sync \
                            disable-force-detach-on-timeout enable-hostpath-provisioner \
                            enable-leader-migration";
    const VALUES: &str = "\
         attach-detach-reconcile-sync-period cloud-config cluster-name concurrent-cron-job-syncs \
         concurrent-daemonset-syncs concurrent-deployment-syncs concurrent-endpoint-syncs \
         concurrent-ephemeralvolume-syncs concurrent-gc-syncs \
         concurrent-horizontal-pod-autoscaler-syncs concurrent-job-syncs \
         concurrent-namespace-syncs concurrent-rc-syncs concurrent-replicaset-syncs \
         concurrent-resource-quota-syncs concurrent-service-endpoint-syncs \
         concurrent-service-syncs concurrent-serviceaccount-token-syncs \
         concurrent-statefulset-syncs concurrent-ttl-after-finished-syncs \
         concurrent-validating-admission-policy-status-syncs controller-start-interval \
         endpoint-updates-batch-period endpointslice-updates-batch-period \
         external-cloud-volume-plugin flex-volume-plugin-dir leader-migration-config \
         min-resync-period mirroring-concurrent-service-endpoint-syncs \
         mirroring-endpointslice-updates-batch-period \
         mirroring-max-endpoints-per-subset namespace-sync-period node-monitor-period \
         pv-recycler-increment-timeout-nfs pv-recycler-minimum-timeout-hostpath \
         pv-recycler-minimum-timeout-nfs pv-recycler-pod-template-filepath-hostpath \
         pv-recycler-pod-template-filepath-nfs pv-recycler-timeout-increment-hostpath \
         pvclaimbinder-sync-period route-reconciliation-period";
}

#[derive(Debug, thiserror::Error)]
pub enum ArgsError {
    #[error("--root-ca-file: {}: {cause}", file.display())]
    RootCa {
        file: PathBuf,
        cause: Box<dyn std::error::Error + Send + Sync>,
    },
    #[error("--service-account-private-key-file: {}: {cause}", file.display())]
    TokenKey {
        file: PathBuf,
        cause: plimsoll_pki::Error,
    },
    #[error("--cluster-signing-cert-file and its like: {0}")]
    Signer(#[from] SignerError),
    #[error(transparent)]
    Cidrs(#[from] CidrFlagsError),
}

impl Args {
    /// Finds what is wrong with the flags and their files, without asking the API server.
    pub(crate) fn validate(&self) -> Result<(), ArgsError> {
        self.root_ca()?;
        self.token_key()?;
        self.signing.validate()?;
        Ok(self.nodes.validate()?)
    }

    /// Reads `--root-ca-file`, if there is one.
    pub(crate) fn root_ca(&self) -> Result<Option<String>, ArgsError> {
        let Some(file) = &self.root_ca_file else {
            return Ok(None);
        };
        let failed = |cause| ArgsError::RootCa {
            file: file.clone(),
            cause,
        };
        let pem = read_file(file).map_err(|cause| failed(cause.into()))?;
        ClientCas::parse(pem.as_bytes()).map_err(|cause| failed(cause.into()))?;
        Ok(Some(pem))
    }

    /// Reads `--service-account-private-key-file`, if there is one.
    pub(crate) fn token_key(&self) -> Result<Option<PrivateKey>, ArgsError> {
        let Some(file) = &self.service_account_private_key_file else {
            return Ok(None);
        };
        let key = read_file(file).and_then(|pem| PrivateKey::parse(pem.as_bytes()));
        key.map(Some).map_err(|cause| ArgsError::TokenKey {
            file: file.clone(),
            cause,
        })
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, Command, FromArgMatches};

    use super::*;

    #[test]
    fn the_last_use_of_a_range_flag_wins() {
        let line = "controllers --cluster-cidr 10.0.0.0/16 --cluster-cidr 10.1.0.0/16,fd01::/48 \
                    --service-cluster-ip-range 10.2.0.0/16 --service-cluster-ip-range 10.3.0.0/16";
        let matches = Args::augment_args(Command::new("controllers"))
            .get_matches_from(line.split_whitespace());
        let nodes = Args::from_arg_matches(&matches).unwrap().nodes;
        assert_eq!(
            format!("{:?}", nodes.cluster_cidr),
            "[10.1.0.0/16, fd01::/48]"
        );
        assert_eq!(
            format!("{:?}", nodes.service_cluster_ip_range),
            "[10.3.0.0/16]"
        );
    }
}
