//! What `up` and `join` have in common: opening the data folder, and running its host until it is
//! told to stop.

use std::time::Duration;
use std::{env, fs};

use anyhow::{Result, ensure};
use plimsoll_model::Version;
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

use super::args::{IdentityArgs, RunArgs, check_cert_lifetime};
use super::preflight::Programs;
use super::{local_node, machine};
use crate::config::{FolderLayout, HostConfig, HostSettings, LASTING_LOGS, node_file};
use crate::host::Host;
use crate::parts::images::ImageArchive;
use crate::state::data_folder::DataFolder;
use crate::state::host_state::HostState;
use crate::util::{block_on, exists, joined, print_message};
use crate::versions::etcd_data;
use crate::{control, lifecycle, network, parts};

/// A file in memory, so its absence shows that the machine has rebooted.
const STARTED: &str = "/run/plimsoll/started";
const LAST_RUN: &str = "last-run.json";
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The Kubernetes of a data folder or a snapshot from before versions were recorded.
const BEFORE_RECORDS: Version = Version {
    major: 1,
    minor: 34,
    patch: None,
};
/// How long a part that is started through the control socket may take to answer.
const PART_TIMEOUT: Duration = Duration::from_secs(120);

/// If the folder holds a node, locks it and returns the node's settings.
///
/// It is locked before the machine is checked, so that a second process is told about the first
/// one, and not about busy ports.
pub fn lock_existing(layout: &FolderLayout) -> Result<Option<(DataFolder, HostSettings)>> {
    // Only root can read the folder. The machine's checks tell other users so.
    if !rustix::process::geteuid().is_root() {
        return Ok(None);
    }
    match node_file::load(layout)? {
        Some(settings) => Ok(Some((DataFolder::lock(layout)?, settings))),
        None => Ok(None),
    }
}

/// The version of Kubernetes that the folder's node ran before, if it has one.
pub fn recorded_kubernetes(
    existing: &Option<(DataFolder, HostSettings)>,
) -> Result<Option<Version>> {
    match existing {
        Some((folder, _)) => {
            let recorded = HostState::load(&folder.layout)?.kubernetes;
            Ok(recorded.or(Some(BEFORE_RECORDS)))
        }
        None => Ok(None),
    }
}

pub fn open_archives(args: &RunArgs) -> Result<Vec<ImageArchive>> {
    args.image
        .iter()
        .map(|path| ImageArchive::open(path))
        .collect()
}

pub fn ensure_same_identity(stored: &HostSettings, given: &IdentityArgs) -> Result<()> {
    let name = given.node_name.as_deref().unwrap_or_default();
    ensure_unchanged("node-name", name, &stored.name)?;
    let addresses = stored.per_family(|family| family.node);
    ensure_unchanged("node-ip", &joined(&given.node_ip, ","), &addresses)
}

/// Fails if a flag was given, and differs from the stored value.
pub fn ensure_unchanged(flag: &str, given: &str, kept: &str) -> Result<()> {
    ensure!(
        given.is_empty() || given == kept,
        "--{flag} can't change: this folder's is {kept}"
    );
    Ok(())
}

/// Writes the node's files and, unless `--prepare` was given, runs it.
pub fn run(
    folder: &DataFolder,
    settings: HostSettings,
    programs: Programs,
    args: RunArgs,
    archives: Vec<ImageArchive>,
) -> Result<()> {
    let layout = &folder.layout;
    let config = HostConfig {
        node_args: args.node_arg,
        upstream: args.upstream,
        ..local_node::lasting_config(layout.clone(), settings, programs.tools)?
    };
    check_cert_lifetime(config.cert_lifetime(), &config.upstream)?;
    let next_etcd = etcd_data::check(&config)?;
    lifecycle::prepare(&config)?;
    parts::add_node_configs(layout, &args.node_config)?;
    if args.prepare {
        print_message(format!(
            "{} is prepared in {}. `plimsoll up` runs it.",
            config.node.name,
            layout.root().display()
        ));
        return Ok(());
    }
    let _log = plimsoll_base::logging::start(0, Default::default());
    if let Some(version) = next_etcd {
        etcd_data::save_snapshot(&config, version)?;
    }
    machine::claim(&config)?;
    network::setup::prepare(&config)?;
    let host = Host::new(config)?;
    if let Err(error) = host.update_state(|state| state.kubernetes = Some(programs.kubernetes)) {
        tracing::warn!("{error:#}");
    }
    block_on(run_host(host, archives))
}

/// Runs the host until a signal or `plimsoll down` stops it, and records how it ended.
async fn run_host(host: Host, archives: Vec<ImageArchive>) -> Result<()> {
    let layout = &host.config.layout;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    if let Ok(last) = layout.read_json::<LastRun>(LAST_RUN) {
        let reason = last.reason(exists(STARTED));
        host.supervisor.restart_log.record("host", &reason);
    }
    LastRun::save(layout, None);
    fs::write(STARTED, "")?;

    let work = async { tokio::try_join!(lifecycle::run_duties(&host), start(&host, archives)) };
    let answer = async |request, _| lifecycle::answer(&host, request, PART_TIMEOUT).await;
    let end = tokio::select! {
        ended = Box::pin(work) => ended.map(|_| "it had nothing left to do"),
        served = control::serve(control::listen(layout.root())?, answer) => {
            served.map(|()| "`plimsoll down` stopped it")
        }
        _ = terminate.recv() => Ok("SIGTERM stopped it"),
        _ = interrupt.recv() => Ok("SIGINT stopped it"),
    };
    host.stop().await?;
    let how = match &end {
        Ok(how) => how.to_string(),
        Err(error) => format!("it failed: {error:#}"),
    };
    LastRun::save(layout, Some(how));
    end.map(|end| tracing::info!("{end}. Pods keep running"))
}

async fn start(host: &Host, archives: Vec<ImageArchive>) -> Result<()> {
    let config = &host.config;
    let on_ready = |part| tracing::info!("{part} is ready");
    lifecycle::start_parts(host, archives, None, &on_ready).await?;
    let name = &config.node.name;
    tracing::info!("{name} is up, and its parts log to {LASTING_LOGS}");
    if config.is_control_plane() {
        let kubeconfig = config.layout.kubeconfig("admin");
        tracing::info!("for kubectl: export KUBECONFIG={kubeconfig}");
    }
    Ok(())
}

/// How the host's previous run ended. This is a stored format.
#[derive(Serialize, Deserialize)]
struct LastRun {
    version: String,
    /// It is `None` while the host runs, and so also after a crash.
    end: Option<String>,
}

impl LastRun {
    fn save(layout: &FolderLayout, end: Option<String>) {
        let version = VERSION.into();
        if let Err(error) = layout.write_json(LAST_RUN, &Self { version, end }) {
            tracing::warn!("{error:#}");
        }
    }

    /// The reason for this start, as `plimsoll status` shows it.
    fn reason(&self, is_same_boot: bool) -> String {
        let how = match (&self.end, is_same_boot) {
            (Some(end), true) => end.clone(),
            (Some(end), false) => format!("{end}, and the machine was restarted"),
            (None, true) => "it was killed, or crashed".into(),
            (None, false) => "the machine lost power, or was reset".into(),
        };
        let upgrade =
            (self.version != VERSION).then(|| format!(". It was version {}", self.version));
        format!(
            "{how}{}. All parts start with it",
            upgrade.unwrap_or_default()
        )
    }
}
