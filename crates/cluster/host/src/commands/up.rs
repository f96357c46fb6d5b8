//! `plimsoll up` and `plimsoll join`: filling a data folder if it is empty, and running its node
//! until told to stop.

use std::fs::{self, File};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

use super::args::{Identity, JoinArgs, Running, UpArgs, check_lifetime};
use super::checks::{self, Needs};
use super::{say, traces};
use crate::cluster::{Cluster, Family, Role, Settings, YEAR};
use crate::credentials::authorities::Secrets;
use crate::folder::{self, Folder};
use crate::host::bring_up::{Archive, bring_up};
use crate::host::{self, Host, network};
use crate::joining::applicant::Invitation;
use crate::layout::{LASTING_LOGS, Layout, exists};
use crate::objects::shared::Known;
use crate::parts::apiserver::PodSecurity;
use crate::tools::Tools;
use crate::util::{block_on, joined};
use crate::{control, parts};

/// A reboot takes it away.
const STARTED: &str = "/run/plimsoll/started";
const LAST_RUN: &str = "last-run.json";
const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn up(args: UpArgs) -> Result<()> {
    let layout = args.folder.layout()?;
    let (folder, stored) = open(&layout)?;
    let mut settings = match &stored {
        Some(stored) => unchanged(stored, &args.identity, [&args.pod_cidr, &args.service_cidr])?,
        None => first_node(&args)?,
    };
    ensure!(
        !settings.left,
        "this node has left its cluster: `plimsoll join` it again, or `plimsoll down --purge`"
    );
    ensure!(
        args.pod_security
            .is_none_or(|mode| mode == settings.pod_security),
        "--pod-security can't change: this cluster's is {}. A namespace's label overrides it",
        settings.pod_security
    );
    let sets_more = args.cert_lifetime.is_some() || !args.tls_name.is_empty();
    ensure!(
        !sets_more || settings.role == Role::ControlPlane,
        "--cert-lifetime and --tls-name are for the control plane"
    );
    args.cert_lifetime
        .inspect(|lifetime| settings.cert_lifetime_seconds = lifetime.as_secs());
    if !args.tls_name.is_empty() {
        settings.tls_names = args.tls_name;
    }
    let ranges: Vec<_> = settings
        .families()
        .filter(|_| stored.is_none())
        .flat_map(|it| [it.pods, it.services])
        .collect();
    let (role, upstream, addresses) =
        (settings.role, &args.running.upstream, &settings.addresses());
    let tools = checks::machine(&Needs {
        role,
        upstream,
        addresses,
        ranges: &ranges,
        neighbour: None,
    })?;
    check_lifetime(
        Duration::from_secs(settings.cert_lifetime_seconds),
        upstream,
    )?;
    let archives = archives(&args.running)?;
    let folder = folder.map_or_else(|| lock_empty(&layout), Ok)?;
    if stored.is_none() {
        let known = Known {
            servers: vec![settings.ipv4.node],
            ..Known::default()
        };
        folder.commit(&settings, &Secrets::of_new_cluster()?, &known)?;
    }
    folder.save(&settings)?;
    start(&folder, settings, tools, args.running, archives)
}

pub fn join(args: JoinArgs) -> Result<()> {
    let (layout, role) = (
        args.folder.layout()?,
        if args.control_plane {
            Role::ControlPlane
        } else {
            Role::Worker
        },
    );
    let (folder, stored) = open(&layout)?;
    let (upstream, archives) = (&args.running.upstream, archives(&args.running)?);
    let needs = Needs {
        role,
        upstream,
        addresses: &[],
        ranges: &[],
        neighbour: None,
    };
    // The same command runs a node that has joined, so that it can stand in a service.
    if let (Some(folder), Some(stored)) = (&folder, stored.as_ref().filter(|stored| !stored.left)) {
        let trusted = crate::credentials::authorities::trusted(&layout, "ca")?;
        let is_same = trusted
            .iter()
            .any(|it| crate::credentials::authorities::hash(it) == args.ca_hash)
            || !stored.uid.is_empty() && Known::load(&layout)?.servers.contains(&args.server);
        ensure!(
            is_same && stored.role == role,
            "this machine is a node of another cluster or role: `plimsoll down --purge` first"
        );
        let settings = unchanged(stored, &args.identity, [&[], &[]])?;
        let tools = checks::machine(&Needs {
            addresses: &settings.addresses(),
            ..needs
        })?;
        return start(folder, settings, tools, args.running, archives);
    }
    let (name, addresses) = args.identity.resolve(Some(args.server))?;
    let tools = checks::machine(&Needs {
        addresses: &addresses,
        neighbour: Some(args.server),
        ..needs
    })?;
    let folder = match folder {
        Some(folder) => folder
            .set_aside()
            .and_then(|()| folder.begin())
            .map(|()| folder)?,
        None => lock_empty(&layout)?,
    };
    let invitation = Invitation {
        server: args.server,
        token: args.token,
        ca_hash: args.ca_hash,
    };
    let welcome = block_on(invitation.accept(&layout, &name, role, &addresses))?;
    folder.commit(&welcome.settings, &welcome.secrets, &welcome.known)?;
    let _ = fs::remove_file(layout.file("join-claim"));
    start(&folder, welcome.settings, tools, args.running, archives)
}

/// A folder that holds a node is locked at once, so that a second process hears of the first, and
/// not of busy ports.
fn open(layout: &Layout) -> Result<(Option<Folder>, Option<Settings>)> {
    let stored = if rustix::process::geteuid().is_root() {
        folder::settings(layout)?
    } else {
        None
    };
    Ok((
        stored.as_ref().map(|_| Folder::lock(layout)).transpose()?,
        stored,
    ))
}

pub fn lock_empty(layout: &Layout) -> Result<Folder> {
    let folder = Folder::lock(layout)?;
    ensure!(
        folder::settings(layout)?.is_none(),
        "{} holds a node already",
        layout.root().display()
    );
    folder.begin().map(|()| folder)
}

fn archives(running: &Running) -> Result<Vec<Archive>> {
    let open = |path: &std::path::PathBuf| {
        let file = File::open(path)
            .with_context(|| format!("cannot read the image archive {}", path.display()))?;
        Ok((path.display().to_string(), file))
    };
    running.image.iter().map(open).collect()
}

fn first_node(args: &UpArgs) -> Result<Settings> {
    let or = |given: &[IpNet], default: &str| {
        if given.is_empty() {
            default.parse().map(|it| vec![it])
        } else {
            Ok(given.into())
        }
    };
    let (pods, services): (Vec<_>, Vec<_>) = (
        or(&args.pod_cidr, "10.244.0.0/16")?,
        or(&args.service_cidr, "10.96.0.0/16")?,
    );
    let versions = |ranges: &[IpNet]| {
        ranges
            .iter()
            .map(|range| range.addr().is_ipv4())
            .collect::<Vec<_>>()
    };
    ensure!(
        matches!(versions(&pods)[..], [true] | [true, false])
            && versions(&pods) == versions(&services),
        "--pod-cidr and --service-cidr each take an IPv4 range, and for dual stack then an IPv6 \
         one"
    );
    let mut families = Vec::new();
    // Each node gets a /24 and a /64.
    for ((pods, services), sizes) in pods
        .iter()
        .zip(&services)
        .zip([[8..=24, 12..=28], [48..=64, 108..=124]])
    {
        for ((flag, range), size) in [("pod", pods), ("service", services)]
            .into_iter()
            .zip(sizes)
        {
            ensure!(
                size.contains(&range.prefix_len()),
                "--{flag}-cidr: {range} must be from /{} to /{}",
                size.start(),
                size.end()
            );
        }
        ensure!(
            !pods.contains(services) && !services.contains(pods),
            "--pod-cidr and --service-cidr overlap"
        );
        families.push(Family {
            node: pods.addr(),
            pods: pods.trunc(),
            services: services.trunc(),
        });
    }
    let (name, addresses) = args.identity.resolve(None)?;
    let pod_security = args.pod_security.unwrap_or(PodSecurity::Enforce);
    let pattern = Settings {
        pod_security,
        ..Settings::first(families[0], families.get(1).copied(), YEAR)
    };
    pattern
        .for_node(&name, Role::ControlPlane, &addresses)
        .map_err(|cause| anyhow!(cause))
}

fn unchanged(
    stored: &Settings,
    identity: &Identity,
    [pods, services]: [&[IpNet]; 2],
) -> Result<Settings> {
    let ranges = |given: &[IpNet]| joined(given.iter().map(IpNet::trunc), ",");
    for (flag, given, kept) in [
        (
            "node-name",
            identity.node_name.clone().unwrap_or_default(),
            stored.name.clone(),
        ),
        (
            "node-ip",
            joined(&identity.node_ip, ","),
            stored.each(|family| family.node),
        ),
        ("pod-cidr", ranges(pods), stored.each(|family| family.pods)),
        (
            "service-cidr",
            ranges(services),
            stored.each(|family| family.services),
        ),
    ] {
        if !given.is_empty() && given != kept {
            bail!("--{flag} can't change: this folder's is {kept}");
        }
    }
    Ok(stored.clone())
}

pub fn describe(layout: Layout, node: Settings, tools: Tools) -> Result<Cluster> {
    const RESOLVERS: &str = "/etc/resolv.conf";
    let has_resolver = fs::read_to_string(RESOLVERS)
        .is_ok_and(|all| all.lines().any(|it| it.starts_with("nameserver")));
    Ok(Cluster {
        node,
        tools,
        plimsoll: std::env::current_exe()?,
        outside_dns: has_resolver.then(|| RESOLVERS.into()),
        etcd_data: layout.file("etcd"),
        containerd_root: layout.file("containerd"),
        node_args: vec![],
        upstream: vec![],
        layout,
    })
}

fn start(
    folder: &Folder,
    settings: Settings,
    tools: Tools,
    running: Running,
    archives: Vec<Archive>,
) -> Result<()> {
    let layout = &folder.layout;
    let cluster = describe(layout.clone(), settings, tools)?;
    let cluster = Cluster {
        node_args: running.node_arg,
        upstream: running.upstream,
        ..cluster
    };
    check_lifetime(cluster.cert_lifetime(), &cluster.upstream)?;
    host::prepare(&cluster)?;
    parts::add_node_configs(layout, &running.node_config)?;
    if running.prepare {
        say(format!(
            "{} is prepared in {}. `plimsoll up` runs it.",
            cluster.node.name,
            layout.root().display()
        ));
        return Ok(());
    }
    let _log = plimsoll_base::logging::start(0, Default::default());
    traces::claim(&cluster)?;
    network::prepare(&cluster)?;
    block_on(live(Host::new(cluster)?, archives))
}

async fn live(host: Host, archives: Vec<Archive>) -> Result<()> {
    let (cluster, layout) = (&host.cluster, &host.cluster.layout);
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    if let Ok(last) = layout.read_json::<LastRun>(LAST_RUN) {
        host.supervisor
            .journal
            .record("host", &last.reason(exists(STARTED)));
    }
    let note = |end: Option<&str>| {
        let noted = layout.write_json(
            LAST_RUN,
            &LastRun {
                version: VERSION.into(),
                end: end.map(Into::into),
            },
        );
        noted.unwrap_or_else(|error| tracing::warn!("{error:#}"));
    };
    note(None);
    fs::write(STARTED, "")?;
    let work = async {
        let start = async {
            bring_up(&host, archives, None, &|part| {
                tracing::info!("{part} is ready")
            })
            .await?;
            tracing::info!(
                "{} is up, and its parts log to {LASTING_LOGS}",
                cluster.node.name
            );
            if cluster.is_control_plane() {
                tracing::info!(
                    "for kubectl: export KUBECONFIG={}",
                    layout.kubeconfig("admin")
                );
            }
            Ok(())
        };
        tokio::try_join!(host.attend(), start).map(|_| "it had nothing left to do")
    };
    let answer = async |request, _| host.answer(request, Duration::from_secs(120)).await;
    let end = tokio::select! {
        end = Box::pin(work) => end,
        served = control::serve(control::listen(layout.root())?, answer) => served.map(|()| "`plimsoll down` stopped it"),
        _ = terminate.recv() => Ok("SIGTERM stopped it"),
        _ = interrupt.recv() => Ok("SIGINT stopped it"),
    };
    host.stop().await?;
    note(Some(&end.as_ref().map_or_else(
        |error| format!("it failed: {error:#}"),
        ToString::to_string,
    )));
    end.map(|end| tracing::info!("{end}. Pods keep running"))
}

/// This is a stored format.
#[derive(Serialize, Deserialize)]
struct LastRun {
    version: String,
    end: Option<String>,
}

impl LastRun {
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
