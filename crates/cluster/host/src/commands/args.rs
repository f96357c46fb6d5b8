//! The command lines. clap prints the doc comments of fields and variants in `--help`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand, ValueEnum};
use ipnet::IpNet;
use plimsoll_config::duration::parse_non_negative;
use plimsoll_model::Version;

use crate::config::{DEFAULT_DATA_DIR, FolderLayout, Part, PodSecurity, YEAR, validate_node_name};
use crate::join::client::parse_ca_hash;
use crate::join::token::JoinToken;
use crate::state::RotationStage;

/// The subcommands of `plimsoll` that act on a lasting node.
#[derive(Subcommand)]
pub enum HostCommand {
    /// Run this machine's node, as the first of a lasting cluster if it has none yet
    #[command(after_help = "Example:\n  sudo plimsoll up --tls-name api.example.com")]
    Up(UpArgs),
    /// Print a command that joins another machine to this cluster
    #[command(after_help = "Example:\n  sudo plimsoll token --control-plane --ttl 10m")]
    Token(TokenArgs),
    /// Join this machine to a cluster, and run its node
    #[command(
        after_help = "Example:\n  sudo plimsoll join 192.0.2.1 --token TOKEN --ca-hash sha256:HASH"
    )]
    Join(JoinArgs),
    /// End this machine's node and its pods, and remove what it made
    #[command(after_help = "Example:\n  sudo plimsoll down --purge")]
    Down(DownArgs),
    /// Show this node's parts, the etcd members, the leaders, the certificates, every node's versions and every restart
    #[command(after_help = "Example:\n  sudo plimsoll status -o json")]
    Status(ShowArgs),
    /// List this node's certificates, or replace the cluster's authorities or keys
    #[command(after_help = "Examples:\n  sudo plimsoll certs\n  sudo plimsoll certs rotate --ca")]
    Certs(CertsArgs),
    /// Save the cluster to a file, or make a new first node from one
    #[command(
        subcommand,
        after_help = "Example:\n  sudo plimsoll snapshot save /backup/cluster.tar"
    )]
    Snapshot(SnapshotArgs),
    /// Fetch a version of Kubernetes, check the cluster, save a snapshot, and move this node over
    #[command(
        after_help = "Run it on one control-plane node at a time, and then on the workers.\n\nExample:\n  sudo plimsoll upgrade"
    )]
    Upgrade(UpgradeArgs),
}

#[derive(Args)]
pub struct DataDirArgs {
    /// The node's data folder
    #[arg(long, value_name = "DIR", global = true)]
    #[arg(env = "PLIMSOLL_DATA_DIR", default_value = DEFAULT_DATA_DIR)]
    pub data_dir: PathBuf,
}

impl DataDirArgs {
    pub(super) fn layout(&self) -> Result<FolderLayout> {
        FolderLayout::lasting(&self.data_dir)
    }
}

// Neither can change once the data folder holds a node.
#[derive(Args)]
pub struct IdentityArgs {
    /// The Node's name [default: the host's]
    #[arg(long, value_name = "NAME", value_parser = validate_node_name)]
    pub node_name: Option<String>,
    /// Its IPv4 address, and in a dual-stack cluster then its IPv6 address [default: the one that
    /// routes choose]
    #[arg(long, value_name = "IP", value_delimiter = ',')]
    pub node_ip: Vec<IpAddr>,
}

#[derive(Args)]
pub struct RunArgs {
    /// Only check the machine and fill the data folder, for a service to run later
    #[arg(long)]
    pub prepare: bool,
    /// The version of Kubernetes to begin with, as a minor or a patch. Only `plimsoll upgrade`
    /// changes it later
    #[arg(long, value_name = "VERSION")]
    pub kubernetes: Option<Version>,
    /// A KubeletConfiguration to merge over our own. It is kept for later starts
    #[arg(long, value_name = "FILE")]
    pub node_config: Vec<PathBuf>,
    /// One more argument for the node agent, for this run
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    pub node_arg: Vec<String>,
    /// Run upstream's program for these parts, for this run
    #[arg(long, value_name = "PARTS", value_delimiter = ',', value_parser = Part::replaceable())]
    pub upstream: Vec<Part>,
    /// Load a Docker or OCI image archive
    #[arg(long, value_name = "ARCHIVE", conflicts_with = "prepare")]
    pub image: Vec<PathBuf>,
}

#[derive(Args)]
pub struct UpArgs {
    #[command(flatten)]
    pub folder: DataDirArgs,
    #[command(flatten)]
    pub identity: IdentityArgs,
    /// The range of all pods: IPv4, and for dual stack then IPv6 [default: 10.244.0.0/16]
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    pub pod_cidr: Vec<IpNet>,
    /// The range of Services, likewise [default: 10.96.0.0/16]
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    pub service_cidr: Vec<IpNet>,
    /// What becomes of a pod that breaks Pod Security's baseline, unless its namespace's label says
    /// [default: enforce]
    #[arg(long, value_name = "MODE")]
    pub pod_security: Option<PodSecurity>,
    /// One more name or address for the API server's certificate. They are kept for later starts
    #[arg(long, value_name = "NAME", value_parser = parse_tls_name)]
    pub tls_name: Vec<String>,
    /// How long certificates last, from 60s up. It is kept for later starts [default: 8760h]
    #[arg(long, value_name = "DURATION", value_parser = parse_cert_lifetime)]
    pub cert_lifetime: Option<Duration>,
    #[command(flatten)]
    pub running: RunArgs,
}

#[derive(Args)]
pub struct JoinArgs {
    /// The address of a control-plane node
    pub server: IpAddr,
    /// As `plimsoll token` prints it
    #[arg(long, env = "PLIMSOLL_TOKEN", hide_env_values = true)]
    pub token: JoinToken,
    /// The hash of the cluster's authority
    #[arg(long, value_name = "sha256:HASH", value_parser = parse_ca_hash)]
    pub ca_hash: String,
    /// Also run an etcd member, an API server, the scheduler and the controllers
    #[arg(long)]
    pub control_plane: bool,
    #[command(flatten)]
    pub folder: DataDirArgs,
    #[command(flatten)]
    pub identity: IdentityArgs,
    #[command(flatten)]
    pub running: RunArgs,
}

#[derive(Args)]
pub struct TokenArgs {
    /// For a control-plane node. Whoever has such a token can take over the cluster
    #[arg(long)]
    pub control_plane: bool,
    /// How long it lets nodes in
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_non_negative)]
    pub ttl: Duration,
    #[command(flatten)]
    pub folder: DataDirArgs,
}

#[derive(Args)]
pub struct UpgradeArgs {
    /// A minor, for its newest patch, or a patch
    #[arg(default_value_t = Version::kubernetes())]
    pub version: Version,
    /// Where a control-plane node saves its snapshot [default: in the data folder's snapshots/]
    #[arg(long, value_name = "FILE")]
    pub snapshot: Option<PathBuf>,
    #[command(flatten)]
    pub folder: DataDirArgs,
}

#[derive(Args)]
pub struct DownArgs {
    /// Also delete the data folder, the pods' volumes and the logs. It asks before it deletes
    /// persistent volumes
    #[arg(long)]
    pub purge: bool,
    /// Ask nothing, and go on even if this node can't be taken out of etcd
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub folder: DataDirArgs,
}

#[derive(Args)]
pub struct ShowArgs {
    #[arg(long, short, default_value = "text")]
    pub output: OutputFormat,
    #[command(flatten)]
    pub folder: DataDirArgs,
}

/// The value of `--output`.
// The variants have no doc comments, because clap would print them in `--help`.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum OutputFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct CertsArgs {
    #[command(subcommand)]
    pub verb: Option<CertsVerb>,
    #[command(flatten)]
    pub show: ShowArgs,
}

#[derive(Subcommand)]
pub enum CertsVerb {
    /// Replace the authorities or a key, one node at a time. If it is interrupted, run it again
    #[command(
        after_help = "Examples:\n  sudo plimsoll certs rotate --ca --until trust\n  sudo plimsoll \
                      certs rotate --secrets-key"
    )]
    Rotate {
        #[command(flatten)]
        key: RotatedKey,
        /// With --ca, stop after this stage
        #[arg(long, value_name = "STAGE", default_value = "retire")]
        #[arg(conflicts_with_all = ["secrets_key", "service_account_key"])]
        until: RotationStage,
        /// How long to wait for any one node
        #[arg(long, value_name = "DURATION", default_value = "5m")]
        #[arg(value_parser = parse_non_negative)]
        timeout: Duration,
    },
    /// Stop accepting service accounts' tokens from former keys now, or list what may still hold
    /// one
    #[command(after_help = "Example:\n  sudo plimsoll certs retire")]
    Retire {
        /// Go on even if pods, Secrets or nodes may hold such a token. The Secrets get new ones
        #[arg(long)]
        force: bool,
        /// How long to wait for any one node
        #[arg(long, value_name = "DURATION", default_value = "5m")]
        #[arg(value_parser = parse_non_negative)]
        timeout: Duration,
    },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct RotatedKey {
    /// Replace the authorities. All other certificates renew themselves
    #[arg(long)]
    ca: bool,
    /// Replace the key that encrypts Secrets in etcd, and rewrite them all
    #[arg(long)]
    pub secrets_key: bool,
    /// Replace the key that signs service accounts' tokens. The former key's tokens work until
    /// `certs retire`, or until no pod or Secret may hold one
    #[arg(long)]
    pub service_account_key: bool,
}

#[derive(Subcommand)]
pub enum SnapshotArgs {
    /// Write etcd's data and the cluster's keys to FILE
    #[command(after_help = "Example:\n  sudo plimsoll snapshot save /backup/cluster.tar")]
    Save {
        file: PathBuf,
        #[command(flatten)]
        folder: DataDirArgs,
    },
    /// Fill an empty data folder from FILE, for `plimsoll up` to run
    #[command(after_help = "Example:\n  sudo plimsoll snapshot restore /backup/cluster.tar")]
    Restore {
        file: PathBuf,
        #[command(flatten)]
        folder: DataDirArgs,
        #[command(flatten)]
        identity: IdentityArgs,
    },
}

#[derive(Debug, thiserror::Error)]
#[error("it is neither an address nor a DNS name in lower case")]
struct InvalidTlsName;

/// Parses `--cert-lifetime`.
pub fn parse_cert_lifetime(text: &str) -> Result<Duration> {
    let lifetime = parse_non_negative(text)?;
    let allowed = Duration::from_secs(60)..=YEAR * 5;
    ensure!(
        allowed.contains(&lifetime),
        "{text} isn't from 60s to 43800h"
    );
    Ok(lifetime)
}

/// Fails if the lifetime is too short for the `upstream` programs, which look for a new client
/// certificate only every five minutes.
pub fn check_cert_lifetime(lifetime: Duration, upstream: &[Part]) -> Result<()> {
    ensure!(
        upstream.is_empty() || lifetime >= Duration::from_secs(20 * 60),
        "with --upstream, --cert-lifetime must be 20m or more: upstream's programs would keep an \
         expired certificate"
    );
    Ok(())
}

fn parse_tls_name(text: &str) -> Result<String, InvalidTlsName> {
    if let Ok(address) = text.parse::<IpAddr>() {
        return Ok(address.to_string());
    }
    let is_label = |label| validate_node_name(label).is_ok();
    if text.len() <= 253 && text.split('.').all(is_label) {
        Ok(text.into())
    } else {
        Err(InvalidTlsName)
    }
}
