//! `plimsoll up`: runs the node in a data folder. An empty folder becomes the first node of a new
//! cluster.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Result, ensure};
use ipnet::IpNet;
use plimsoll_model::Version;

use super::args::{UpArgs, check_cert_lifetime};
use super::preflight::{self, Requirements};
use super::run_node;
use crate::config::{FolderLayout, HostSettings, IpFamily, NodeRole, PodSecurity, YEAR};
use crate::pki::PkiFiles;
use crate::state::data_folder::DataFolder;
use crate::state::host_state::HostState;
use crate::util::joined;

pub fn run(args: UpArgs) -> Result<()> {
    let layout = args.folder.layout()?;
    let existing = run_node::lock_existing(&layout)?;
    let mut settings = match &existing {
        Some((_, stored)) => {
            run_node::ensure_same_identity(stored, &args.identity)?;
            ensure_same_ranges(stored, &args)?;
            stored.clone()
        }
        None => first_node(&args)?,
    };
    apply_options(&mut settings, &args)?;

    // The ranges are checked only at the first start. Afterwards the machine has routes to them.
    let mut ranges = Vec::new();
    if existing.is_none() {
        ranges.extend(
            settings
                .families()
                .flat_map(|family| [family.pods, family.services]),
        );
    }
    let upstream = &args.running.upstream;
    let programs = preflight::check(&Requirements {
        role: settings.role,
        upstream,
        addresses: &settings.addresses(),
        ranges: &ranges,
        neighbour: None,
        wanted: args.running.kubernetes,
        recorded: run_node::recorded_kubernetes(&existing)?,
    })?;
    check_cert_lifetime(
        Duration::from_secs(settings.cert_lifetime_seconds),
        upstream,
    )?;
    let archives = run_node::open_archives(&args.running)?;

    let folder = match existing {
        Some((folder, _)) => folder,
        None => create_cluster(&layout, &settings, programs.kubernetes)?,
    };
    folder.save(&settings)?;
    run_node::run(&folder, settings, programs, args.running, archives)
}

fn create_cluster(
    layout: &FolderLayout,
    settings: &HostSettings,
    kubernetes: Version,
) -> Result<DataFolder> {
    let folder = DataFolder::lock_empty(layout)?;
    let state = HostState {
        servers: vec![settings.ipv4.node],
        kubernetes: Some(kubernetes),
        ..HostState::default()
    };
    folder.commit(settings, &PkiFiles::for_new_cluster()?, &state)?;
    Ok(folder)
}

/// Applies the options that may change from one start to the next, and refuses those that may not.
fn apply_options(settings: &mut HostSettings, args: &UpArgs) -> Result<()> {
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
    let changes_certificates = args.cert_lifetime.is_some() || !args.tls_name.is_empty();
    ensure!(
        !changes_certificates || settings.role == NodeRole::ControlPlane,
        "--cert-lifetime and --tls-name are for the control plane"
    );
    if let Some(lifetime) = args.cert_lifetime {
        settings.cert_lifetime_seconds = lifetime.as_secs();
    }
    if !args.tls_name.is_empty() {
        settings.tls_names.clone_from(&args.tls_name);
    }
    Ok(())
}

fn ensure_same_ranges(stored: &HostSettings, args: &UpArgs) -> Result<()> {
    let normalised = |given: &[IpNet]| joined(given.iter().map(IpNet::trunc), ",");
    let pods = stored.per_family(|family| family.pods);
    run_node::ensure_unchanged("pod-cidr", &normalised(&args.pod_cidr), &pods)?;
    let services = stored.per_family(|family| family.services);
    run_node::ensure_unchanged("service-cidr", &normalised(&args.service_cidr), &services)
}

/// The settings of a new cluster's first node.
fn first_node(args: &UpArgs) -> Result<HostSettings> {
    let pods = or_default(&args.pod_cidr, "10.244.0.0/16")?;
    let services = or_default(&args.service_cidr, "10.96.0.0/16")?;
    let versions = |ranges: &[IpNet]| -> Vec<_> {
        ranges.iter().map(|range| range.addr().is_ipv4()).collect()
    };
    ensure!(
        matches!(versions(&pods)[..], [true] | [true, false])
            && versions(&pods) == versions(&services),
        "--pod-cidr and --service-cidr each take an IPv4 range, and for dual stack then an IPv6 \
         one"
    );
    let mut families = Vec::new();
    for (&pods, &services) in pods.iter().zip(&services) {
        families.push(validate_ranges(pods, services)?);
    }
    let (name, addresses) = preflight::resolve_identity(&args.identity, None)?;
    let template = HostSettings {
        pod_security: args.pod_security.unwrap_or(PodSecurity::Enforce),
        ..HostSettings::first(families[0], families.get(1).copied(), YEAR)
    };
    Ok(template.for_node(&name, NodeRole::ControlPlane, &addresses)?)
}

fn or_default(given: &[IpNet], default: &str) -> Result<Vec<IpNet>> {
    if given.is_empty() {
        Ok(vec![default.parse()?])
    } else {
        Ok(given.into())
    }
}

/// Returns the ranges of one IP version, with a placeholder for the node's address.
fn validate_ranges(pods: IpNet, services: IpNet) -> Result<IpFamily> {
    // Each node gets a /24 of IPv4 and a /64 of IPv6.
    if pods.addr().is_ipv4() {
        ensure_prefix_length("pod", pods, 8..=24)?;
        ensure_prefix_length("service", services, 12..=28)?;
    } else {
        ensure_prefix_length("pod", pods, 48..=64)?;
        ensure_prefix_length("service", services, 108..=124)?;
    }
    ensure!(
        !pods.contains(&services) && !services.contains(&pods),
        "--pod-cidr and --service-cidr overlap"
    );
    Ok(IpFamily {
        node: pods.addr(),
        pods: pods.trunc(),
        services: services.trunc(),
    })
}

fn ensure_prefix_length(flag: &str, range: IpNet, allowed: RangeInclusive<u8>) -> Result<()> {
    ensure!(
        allowed.contains(&range.prefix_len()),
        "--{flag}-cidr: {range} must be from /{} to /{}",
        allowed.start(),
        allowed.end()
    );
    Ok(())
}
