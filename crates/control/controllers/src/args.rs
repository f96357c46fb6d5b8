//! kube-controller-manager's command line.

use std::path::PathBuf;
use std::time::Duration;

use crate::Cause;
use ipnet::IpNet;
use plimsoll_config::duration::parse_non_negative;
use plimsoll_pki::{PrivateKey, Signer, read_file, read_files};
use plimsoll_serving::component::{
    ElectionFlags, IgnoredFlagNames, IgnoredFlags, SecureServingFlags,
};

/// Run the controllers, in place of kube-controller-manager and with its flags
#[derive(Debug, clap::Args)]
#[command(version, args_override_self = true)]
#[command(
    after_help = "kube-controller-manager 1.34's other flags are accepted, with a warning that \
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
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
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
    /// The most endpoints in one EndpointSlice
    #[arg(long, value_name = "NUMBER", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=1000))]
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
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(crate) enable_garbage_collector: Option<bool>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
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
    pub(crate) inert: IgnoredFlags<Self>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Nodes")]
pub(crate) struct NodeFlags {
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
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub allocate_node_cidrs: Option<bool>,
    /// The pods' range, or one of each family
    #[arg(long, value_name = "LIST", value_delimiter = ',', action = clap::ArgAction::Set)]
    pub cluster_cidr: Vec<IpNet>,
    /// Ranges that no node gets a part of
    #[arg(long, value_name = "LIST", value_delimiter = ',', action = clap::ArgAction::Set)]
    pub service_cluster_ip_range: Vec<IpNet>,
    /// The prefix length of a node's part, in a cluster of one family
    #[arg(long, value_name = "BITS", conflicts_with_all = ["node_cidr_mask_size_ipv4", "node_cidr_mask_size_ipv6"])]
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
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Certificates")]
pub(crate) struct SigningFlags {
    /// The authority of all four signers, read for each request. Without one, nothing is signed
    #[arg(long, value_name = "FILE", requires = "cluster_signing_key_file")]
    cluster_signing_cert_file: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "cluster_signing_cert_file")]
    cluster_signing_key_file: Option<PathBuf>,
    /// The longest life of a certificate
    #[arg(long, value_name = "DURATION", default_value = "8760h", value_parser = period)]
    pub cluster_signing_duration: Duration,
    #[arg(
        long,
        value_name = "FILE",
        requires = "cluster_signing_kubelet_client_key_file"
    )]
    cluster_signing_kubelet_client_cert_file: Option<PathBuf>,
    #[arg(long, value_name = "FILE")]
    cluster_signing_kubelet_client_key_file: Option<PathBuf>,
    #[arg(
        long,
        value_name = "FILE",
        requires = "cluster_signing_kubelet_serving_key_file"
    )]
    cluster_signing_kubelet_serving_cert_file: Option<PathBuf>,
    #[arg(long, value_name = "FILE")]
    cluster_signing_kubelet_serving_key_file: Option<PathBuf>,
    #[arg(
        long,
        value_name = "FILE",
        requires = "cluster_signing_kube_apiserver_client_key_file"
    )]
    cluster_signing_kube_apiserver_client_cert_file: Option<PathBuf>,
    #[arg(long, value_name = "FILE")]
    cluster_signing_kube_apiserver_client_key_file: Option<PathBuf>,
    #[arg(
        long,
        value_name = "FILE",
        requires = "cluster_signing_legacy_unknown_key_file"
    )]
    cluster_signing_legacy_unknown_cert_file: Option<PathBuf>,
    #[arg(long, value_name = "FILE")]
    cluster_signing_legacy_unknown_key_file: Option<PathBuf>,
}

impl SigningFlags {
    /// `None` for a signer that isn't ours, or has no authority.
    pub fn authority(&self, signer: &str) -> Option<Result<Signer, Cause>> {
        let pair = |certificate: &Option<PathBuf>, key: &Option<PathBuf>| {
            Some([certificate.clone()?, key.clone()?])
        };
        let own = match signer.strip_prefix("kubernetes.io/")? {
            "kube-apiserver-client-kubelet" => pair(
                &self.cluster_signing_kubelet_client_cert_file,
                &self.cluster_signing_kubelet_client_key_file,
            ),
            "kubelet-serving" => pair(
                &self.cluster_signing_kubelet_serving_cert_file,
                &self.cluster_signing_kubelet_serving_key_file,
            ),
            "kube-apiserver-client" => pair(
                &self.cluster_signing_kube_apiserver_client_cert_file,
                &self.cluster_signing_kube_apiserver_client_key_file,
            ),
            "legacy-unknown" => pair(
                &self.cluster_signing_legacy_unknown_cert_file,
                &self.cluster_signing_legacy_unknown_key_file,
            ),
            _ => return None,
        };
        let files = own.or_else(|| {
            pair(
                &self.cluster_signing_cert_file,
                &self.cluster_signing_key_file,
            )
        })?;
        Some(
            read_files(&files)
                .and_then(|pem| Signer::parse(pem.as_bytes()))
                .map_err(|cause| format!("{files:?}: {cause}").into()),
        )
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Autoscaling")]
pub(crate) struct AutoscalingFlags {
    /// How often each autoscaler looks
    #[arg(long = "horizontal-pod-autoscaler-sync-period", value_name = "DURATION", default_value = "15s", value_parser = period)]
    pub period: Duration,
    /// How long the highest recent recommendation holds
    #[arg(long = "horizontal-pod-autoscaler-downscale-stabilization", value_name = "DURATION", default_value = "5m", value_parser = parse_non_negative)]
    pub stabilization: Duration,
    /// The share by which usage may miss its target
    #[arg(
        long = "horizontal-pod-autoscaler-tolerance",
        value_name = "SHARE",
        default_value_t = 0.1
    )]
    pub tolerance: f64,
    /// For this long after its start, a pod's CPU counts only from when it is Ready
    #[arg(long = "horizontal-pod-autoscaler-cpu-initialization-period", value_name = "DURATION", default_value = "5m", value_parser = parse_non_negative)]
    pub warm_up: Duration,
    /// A pod that has been unready since this soon after its start never was Ready
    #[arg(long = "horizontal-pod-autoscaler-initial-readiness-delay", value_name = "DURATION", default_value = "30s", value_parser = parse_non_negative)]
    pub readiness_delay: Duration,
}

impl IgnoredFlagNames for Args {
    const SWITCHES: &str = "configure-cloud-routes disable-attach-detach-reconcile-sync \
                            disable-force-detach-on-timeout enable-hostpath-provisioner \
                            enable-leader-migration";
    const VALUES: &str = "attach-detach-reconcile-sync-period cloud-config cluster-name concurrent-cron-job-syncs \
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
         legacy-service-account-token-clean-up-period min-resync-period \
         mirroring-concurrent-service-endpoint-syncs mirroring-endpointslice-updates-batch-period \
         mirroring-max-endpoints-per-subset namespace-sync-period node-monitor-period \
         pv-recycler-increment-timeout-nfs pv-recycler-minimum-timeout-hostpath \
         pv-recycler-minimum-timeout-nfs pv-recycler-pod-template-filepath-hostpath \
         pv-recycler-pod-template-filepath-nfs pv-recycler-timeout-increment-hostpath \
         pvclaimbinder-sync-period route-reconciliation-period";
}

impl Args {
    /// What can be found wrong before the API server is asked.
    pub(crate) fn check(&self) -> Result<(), Cause> {
        self.root_ca().transpose()?;
        self.token_key().transpose()?;
        for signer in [
            "kube-apiserver-client-kubelet",
            "kubelet-serving",
            "kube-apiserver-client",
            "legacy-unknown",
        ] {
            let authority = self
                .signing
                .authority(&format!("kubernetes.io/{signer}"))
                .transpose();
            authority
                .map_err(|cause| format!("--cluster-signing-cert-file and its like: {cause}"))?;
        }
        let nodes = &self.nodes;
        if nodes.allocate_node_cidrs == Some(true) {
            match nodes.cluster_cidr[..] {
                [_] => {}
                [first, second] if first.addr().is_ipv4() != second.addr().is_ipv4() => {}
                _ => {
                    return Err(
                        "--allocate-node-cidrs: needs --cluster-cidr, with one range or one of \
                         each family"
                            .into(),
                    );
                }
            }
            for (range, size) in nodes
                .cluster_cidr
                .iter()
                .map(|range| (range, nodes.mask_size(range)))
            {
                range.subnets(size).map_err(|_| {
                    format!("--node-cidr-mask-size: {range} has no parts of /{size}")
                })?;
            }
        }
        Ok(())
    }

    pub(crate) fn root_ca(&self) -> Option<Result<String, Cause>> {
        let file = self.root_ca_file.as_ref()?;
        let text = read_file(file).map_err(Cause::from);
        let checked = text.and_then(|text| {
            Ok(plimsoll_serving::ClientCas::parse(text.as_bytes()).map(|_| text)?)
        });
        Some(checked.map_err(|cause| format!("--root-ca-file: {}: {cause}", file.display()).into()))
    }

    pub(crate) fn token_key(&self) -> Option<Result<PrivateKey, Cause>> {
        let file = self.service_account_private_key_file.as_ref()?;
        let key = read_file(file).and_then(|pem| PrivateKey::parse(pem.as_bytes()));
        Some(key.map_err(|cause| {
            format!(
                "--service-account-private-key-file: {}: {cause}",
                file.display()
            )
            .into()
        }))
    }
}

fn period(text: &str) -> Result<Duration, String> {
    Some(parse_non_negative(text).map_err(|error| error.to_string())?)
        .filter(|period| period.as_millis() >= 100)
        .ok_or_else(|| format!("{text} is shorter than 100ms"))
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
