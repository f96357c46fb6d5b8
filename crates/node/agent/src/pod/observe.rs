//! Asks the runtime about one pod, in detail only about what changed.

use std::{
    collections::{BTreeMap, HashMap},
    io::{self, Read, Seek, SeekFrom},
    path::Path,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use plimsoll_base::files;
use plimsoll_cri::{
    Error, found,
    v1::{self, ContainerState, NamespaceMode, PodSandboxState},
};
use plimsoll_node_pod::PodExt;

use super::{
    abridged, kills,
    observed::{Exit, Instance, Notes, Observed, Sandbox, State},
};
use crate::{
    context::Scope,
    runtime::{exits, labels},
    spec::resources::ResourceAllocation,
};

const MAX_MESSAGE: usize = 4096;
const MAX_MESSAGES_OF_POD: usize = 12 << 10;
const LOG_MESSAGE_LINES: usize = 80;
const LOG_MESSAGE_BYTES: usize = 2048;

pub async fn observe(scope: &Scope, before: &Observed) -> Result<Observed, Error> {
    let label_selector = BTreeMap::from([(labels::POD_UID.into(), scope.pod.uid().to_string())]);
    let runtime = scope.runtime();
    let (sandboxes, containers) = tokio::try_join!(
        runtime.list_pod_sandboxes_with(label_selector.clone()),
        runtime.list_containers_with(label_selector)
    )?;

    let mut now = Observed::default();
    let known: HashMap<_, _> = before
        .instances
        .iter()
        .filter(|run| !run.gone)
        .map(|run| (&*run.id, run))
        .collect();
    let mut has_exit = false;
    for listed in containers {
        now.fingerprint.add(&listed.id, listed.state);
        match known.get(&*listed.id).copied() {
            Some(known) if is_unchanged(&known.state, listed.state()) => {
                now.instances.push(known.clone())
            }
            known => {
                has_exit |= listed.state() == ContainerState::ContainerExited;
                now.instances.extend(instance(scope, listed, known).await?);
            }
        }
    }
    for listed in sandboxes {
        now.fingerprint.add(&listed.id, listed.state);
        let known = before.sandboxes.iter().find(|known| known.id == listed.id);
        now.sandboxes
            .extend(sandbox(scope, listed, known, has_exit).await?);
    }
    remember_removed(before, &mut now);
    kills::explain(scope, before, &mut now).await;
    now.sort();
    Ok(now)
}

/// The two latest runs of each container are remembered even if someone removes them from the
/// runtime.
fn remember_removed(before: &Observed, now: &mut Observed) {
    let mut attempts = HashMap::<_, Vec<_>>::new();
    for run in &now.instances {
        attempts
            .entry(run.name.clone())
            .or_default()
            .push(run.attempt);
    }
    for old in before.instances.iter().filter(|old| !old.is_abortive()) {
        let attempts = attempts.entry(old.name.clone()).or_default();
        if !attempts.contains(&old.attempt)
            && attempts.iter().filter(|new| **new > old.attempt).count() < 2
        {
            let exit = old
                .exit()
                .cloned()
                .unwrap_or_else(|| Exit::unknown(Some(Timestamp::now())));
            now.instances.push(Instance {
                state: State::Exited(exit),
                gone: true,
                ..old.clone()
            });
            attempts.push(old.attempt);
        }
    }
}

fn is_unchanged(known: &State, listed: ContainerState) -> bool {
    matches!(
        (known, listed),
        (State::Created, ContainerState::ContainerCreated)
            | (State::Running, ContainerState::ContainerRunning)
            | (State::Exited(_), ContainerState::ContainerExited)
    )
}

fn time(nanoseconds: i64) -> Option<Timestamp> {
    Timestamp::from_nanosecond(nanoseconds.into())
        .ok()
        .filter(|_| nanoseconds > 0)
}

/// A verbose status holds the PID, but also all variables and arguments, twice and escaped. Where
/// that is too large we do without the PID, and poll for the exit.
async fn status_of<T, F: Future<Output = Result<T, Error>>>(
    verbose: bool,
    ask: impl Fn(bool) -> F,
) -> Result<Option<T>, Error> {
    match found(ask(verbose).await) {
        Err(error) if error.is_too_large() => {}
        answer => return answer,
    }
    found(Box::pin(ask(false)).await)
}

/// With `doubt`, a sandbox that was ready is looked at again: a container may have ended for lack
/// of a network.
async fn sandbox(
    scope: &Scope,
    listed: v1::PodSandbox,
    known: Option<&Sandbox>,
    doubt: bool,
) -> Result<Option<Sandbox>, Error> {
    let ready = listed.state() == PodSandboxState::SandboxReady;
    if let Some(known) = known.filter(|known| !ready || (known.ready && !doubt)) {
        return Ok(Some(Sandbox {
            ready,
            ..known.clone()
        }));
    }
    let known_pid = known.and_then(|known| known.pid);
    let runtime = scope.runtime();
    let ask = |verbose| runtime.pod_sandbox_status(&listed.id, verbose);
    let Some(answer) = status_of(ready && known_pid.is_none(), ask).await? else {
        return Ok(None);
    };
    let pid = exits::pid_in(&answer.info)
        .inspect(|pid| scope.context.pins.park(&listed.id, *pid))
        .or(known_pid);
    let status = answer.status.unwrap_or_default();
    let ready = ready && status.state() == PodSandboxState::SandboxReady;
    let defect = defect(&scope.pod, &status).filter(|_| ready);
    if let Some(defect) = defect.filter(|_| known.is_none_or(|known| known.ready)) {
        scope.warn(
            "SandboxChanged",
            format!("The pod's sandbox can't be used, since {defect}"),
        );
    }
    let network = status.network.unwrap_or_default();
    let ips = [network.ip]
        .into_iter()
        .chain(network.additional_ips.into_iter().map(|more| more.ip));
    Ok(Some(Sandbox {
        id: listed.id,
        attempt: listed.metadata.unwrap_or_default().attempt,
        created_at: time(listed.created_at).unwrap_or_default(),
        ready: ready && defect.is_none(),
        pid,
        ips: ips.filter(|ip| !ip.is_empty()).collect(),
        stopped: false,
    }))
}

/// Why a sandbox that the runtime calls ready must be replaced. What the runtime doesn't report
/// counts as right.
fn defect(pod: &Pod, status: &v1::PodSandboxStatus) -> Option<&'static str> {
    // An orphan has no spec to compare with.
    pod.container_names().next()?;
    let namespaces = status
        .linux
        .as_ref()
        .and_then(|linux| linux.namespaces.as_ref()?.options.as_ref());
    if namespaces.is_some_and(|own| (own.network() == NamespaceMode::Node) != pod.on_host_network())
    {
        return Some("the pod's hostNetwork has changed");
    }
    let lacks_address = status
        .network
        .as_ref()
        .is_some_and(|network| network.ip.is_empty());
    (lacks_address && !pod.on_host_network()).then_some("it has no IP address")
}

async fn instance(
    scope: &Scope,
    listed: v1::Container,
    known: Option<&Instance>,
) -> Result<Option<Instance>, Error> {
    let name = listed
        .metadata
        .as_ref()
        .map_or("", |metadata| &metadata.name);
    let scope = &scope.container(name);
    let runtime = scope.runtime();
    let ask = |verbose| runtime.inspect_container(&listed.id, verbose);
    let answer = status_of(listed.state() == ContainerState::ContainerRunning, ask).await?;
    let Some((Some(status), info)) = answer.map(|answer| (answer.status, answer.info)) else {
        return Ok(None);
    };

    let annotation = |key| status.annotations.get(key).map(String::as_str);
    let message_path = annotation(labels::MESSAGE_PATH).map(|path| Path::new("/").join(path));
    let message_mount = status
        .mounts
        .iter()
        .rfind(|mount| Some(Path::new("/").join(&mount.container_path)) == message_path);
    let message_file = message_mount.map(|mount| mount.host_path.clone().into());
    let state = match status.state() {
        ContainerState::ContainerCreated => State::Created,
        ContainerState::ContainerRunning => State::Running,
        ContainerState::ContainerUnknown => State::Unknown,
        ContainerState::ContainerExited => {
            let from_log = status.exit_code != 0
                && annotation(labels::MESSAGE_POLICY) == Some("FallbackToLogsOnError");
            let limit = MAX_MESSAGES_OF_POD
                .checked_div(scope.pod.container_names().count())
                .unwrap_or(0)
                .min(MAX_MESSAGE);
            let (file, log) = (
                message_file.clone(),
                from_log.then(|| status.log_path.clone().into()),
            );
            let own = files::blocking(move || Ok(last_words(file, log, limit)))
                .await
                .unwrap_or_default();
            let message = Vec::from_iter(
                [abridged(&status.message), &own]
                    .into_iter()
                    .filter(|part| !part.is_empty()),
            )
            .join(": ");
            State::Exited(Exit {
                code: status.exit_code,
                reason: status.reason.clone(),
                message,
                at: time(status.finished_at),
            })
        }
    };
    let (image, notes) = match known {
        Some(known) => (known.image.clone(), known.notes.clone()),
        None => (
            image_of(scope, &listed, &status).await?,
            Notes {
                size: size_of(scope, &status),
                ..Notes::default()
            },
        ),
    };
    Ok(Some(Instance {
        name: name.into(),
        attempt: listed
            .metadata
            .as_ref()
            .map_or(0, |metadata| metadata.attempt),
        crashes: annotation(labels::CRASHES)
            .and_then(|count| count.parse().ok())
            .unwrap_or_default(),
        id: listed.id,
        sandbox: listed.pod_sandbox_id,
        state,
        started_at: time(status.started_at),
        pid: exits::pid_in(&info),
        image,
        image_shown: status.image.unwrap_or_default().image,
        image_id: status.image_ref,
        log: status.log_path.into(),
        message_file,
        user: status.user.and_then(|user| user.linux),
        gone: false,
        notes,
    }))
}

/// The name under which the pod asked for the container's image. The runtime keeps only the image's
/// ID, and kubelet records only a hash, so for kubelet's containers we check whether the pod's
/// present name fits.
async fn image_of(
    scope: &Scope,
    listed: &v1::Container,
    status: &v1::ContainerStatus,
) -> Result<String, Error> {
    if let Some(image) = status.annotations.get(labels::IMAGE) {
        return Ok(image.clone());
    }
    let used = listed.image.as_ref().map_or("", |image| &image.image);
    let Some(member) = scope
        .container
        .as_ref()
        .and_then(|name| scope.pod.container(name))
    else {
        return Ok(used.into());
    };
    let wanted = member.image();
    // The hash comes first, since a tag may have moved on to a newer image while the container ran.
    if status.annotations.get(labels::HASH) == Some(&labels::kubelet_hash(member.name(), wanted))
        || used == wanted
    {
        return Ok(wanted.into());
    }
    let present = match scope.runtime().image_status(wanted).await {
        Err(error) if error.is_interruption() => return Err(error),
        answer => answer.ok().flatten(),
    };
    let same = present.is_some_and(|image| {
        [used, &listed.image_ref]
            .iter()
            .any(|id| image.id == *id || image.repo_digests.iter().any(|digest| digest == id))
    });
    Ok(if same { wanted } else { used }.into())
}

/// What the pod asks for, but for the limits where the runtime shows others.
fn size_of(scope: &Scope, status: &v1::ContainerStatus) -> ResourceAllocation {
    let member = scope
        .container
        .as_ref()
        .and_then(|name| scope.pod.container(name));
    let mut size = member
        .map(|member| ResourceAllocation::of(&member.container))
        .unwrap_or_default();
    let expected = size.to_runtime(&scope.context.settings);
    if let Some(live) = status
        .resources
        .as_ref()
        .and_then(|resources| resources.linux.as_ref())
    {
        if size.memory_limit > 0 && live.memory_limit_in_bytes > 0 {
            size.memory_limit = live.memory_limit_in_bytes;
        }
        let comparable =
            live.cpu_period == expected.cpu_period && live.cpu_quota > 0 && expected.cpu_quota > 0;
        if comparable && live.cpu_quota != expected.cpu_quota {
            size.cpu_limit = live
                .cpu_quota
                .saturating_mul(1000)
                .checked_div(live.cpu_period)
                .unwrap_or(0);
        }
    }
    size
}

/// The end of the container's termination message, or else of its log.
fn last_words(
    file: Option<std::path::PathBuf>,
    log: Option<std::path::PathBuf>,
    limit: usize,
) -> String {
    let written = file
        .and_then(|file| tail(&file, limit).ok())
        .filter(|text| !text.is_empty());
    let logged =
        || plimsoll_node_logs::tail(&log?, LOG_MESSAGE_LINES, LOG_MESSAGE_BYTES.min(limit)).ok();
    written.or_else(logged).unwrap_or_default()
}

fn tail(path: &Path, limit: usize) -> io::Result<String> {
    let (mut file, mut bytes) = (std::fs::File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(
        file.metadata()?.len().saturating_sub(limit as u64),
    ))?;
    file.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_ready_sandbox_needs_an_address_and_the_network_that_the_pod_asks_for() {
        for (host_network, mode, ip, usable) in [
            (false, NamespaceMode::Pod, Some("10.0.0.1"), true),
            (false, NamespaceMode::Pod, Some(""), false),
            (false, NamespaceMode::Pod, None, true),
            (false, NamespaceMode::Node, None, false),
            (true, NamespaceMode::Node, Some(""), true),
            (true, NamespaceMode::Pod, Some("10.0.0.1"), false),
        ] {
            let pod = from_value(
                json!({"spec": {"hostNetwork": host_network, "containers": [{"name": "c"}]}}),
            )
            .unwrap();
            let options = Some(v1::NamespaceOption {
                network: mode.into(),
                ..Default::default()
            });
            let status = v1::PodSandboxStatus {
                network: ip.map(|ip| v1::PodSandboxNetworkStatus {
                    ip: ip.into(),
                    ..Default::default()
                }),
                linux: Some(v1::LinuxPodSandboxStatus {
                    namespaces: Some(v1::Namespace { options }),
                }),
                ..Default::default()
            };
            assert_eq!(
                defect(&pod, &status).is_none(),
                usable,
                "{host_network} {mode:?} {ip:?}"
            );
        }
    }
}
