//! The flags that upstream's control-plane programs have for their secure port.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use plimsoll_config::duration::parse_non_negative;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "The port for health and metrics")]
pub struct SecureServingFlags {
    /// The address to listen on
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    pub(super) bind_address: IpAddr,
    /// 0 serves nothing [default: upstream's]
    #[arg(long, value_name = "PORT")]
    pub(super) secure_port: Option<u16>,
    /// The serving certificate, read again when it changes [default: a self-signed one]
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    pub(super) tls_cert_file: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    pub(super) tls_private_key_file: Option<PathBuf>,
    /// The oldest TLS to accept. Older than 1.2 is never accepted
    #[arg(
        long,
        value_name = "VERSION",
        value_parser = ["VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13"]
    )]
    pub(super) tls_min_version: Option<String>,
    /// The only cipher suites to accept for TLS 1.2
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub(super) tls_cipher_suites: Vec<String>,
    /// The authorities of callers' certificates [default: the cluster's]
    #[arg(long, value_name = "FILE")]
    pub(super) client_ca_file: Option<PathBuf>,
    /// The identity that checks callers' tokens [default: the pod's. Outside a pod, tokens are
    /// ignored]
    #[arg(long, value_name = "FILE")]
    pub(super) authentication_kubeconfig: Option<PathBuf>,
    /// Don't ask the cluster for its authorities
    #[arg(
        long,
        value_name = "BOOL",
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "true"
    )]
    pub(super) authentication_skip_lookup: Option<bool>,
    /// How long to remember whose a token is
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_non_negative)]
    pub(super) authentication_token_webhook_cache_ttl: Duration,
    /// The identity that asks what a caller may do [default: the pod's. Outside a pod, only
    /// system:masters may]
    #[arg(long, value_name = "FILE")]
    pub(super) authorization_kubeconfig: Option<PathBuf>,
    /// Paths that anyone may get. A final * matches any ending
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "/healthz,/readyz,/livez"
    )]
    pub(super) authorization_always_allow_paths: Vec<String>,
    /// How long to remember a yes
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_non_negative)]
    pub(super) authorization_webhook_cache_authorized_ttl: Duration,
    /// How long to remember a no
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_non_negative)]
    pub(super) authorization_webhook_cache_unauthorized_ttl: Duration,
}
