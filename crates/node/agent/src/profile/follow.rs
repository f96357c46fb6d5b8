//! Follows the profiles in the API, and reports on the one that selects this node.

use std::{collections::BTreeMap, fs, io, path::Path, sync::Arc, time::Duration};

use plimsoll_api::{Client, WatchEvent, events::EventType};
use plimsoll_base::{
    Backoff, files,
    task::{Task, publish, until},
};
use plimsoll_node_config::NodeSettings;
use plimsoll_node_host::{affinity, machine};
use plimsoll_node_tuning::boot_loader;
use plimsoll_profile::{PROFILES_PATH, ProfileReport, fingerprint, profile_for_node};
use serde_json::Value;
use tokio::{sync::watch, time::Instant};

use super::{InForce, Stored, copy, judge, none_of};
use crate::context::Context;

/// Reservations must leave pods this much memory.
const LEAST_FOR_PODS: i64 = 256 << 20;
/// An API server that is starting may not know the kind yet, so it takes this many 404s to believe
/// that it is gone.
const ABSENCES: u32 = 5;
/// A profile that can't apply is tried again this often, since the cause may be on the node.
const RETRY: Duration = Duration::from_secs(60);

enum Step {
    Say(Option<ProfileReport>),
    Restart,
}

/// Returns when the agent is to start again. `report` is `None` until we know what to say.
pub async fn follow(
    context: Arc<Context>,
    in_force: InForce,
    report: watch::Sender<Option<Option<ProfileReport>>>,
) {
    let Some(client) = &context.client else {
        return std::future::pending().await;
    };
    let (sender, mut profiles) = watch::channel(None);
    let _watcher = Task::spawn(watch_all(client.clone(), sender));
    let (in_force, mut facts, mut retry, mut last) =
        (Arc::new(in_force), context.facts.clone(), None, None);
    loop {
        tokio::select! {
            Ok(()) = profiles.changed() => {}
            Ok(()) = facts.changed() => {}
            () = until(retry) => (retry, last) = (None, None),
        }
        let chosen = match (&*profiles.borrow(), &*facts.borrow()) {
            (Some(all), facts) if facts.uid.is_some() => {
                profile_for_node(all.values(), &facts.labels).cloned()
            }
            _ => continue,
        };
        let version = chosen
            .as_ref()
            .map(|profile| (name(profile), fingerprint(profile)));
        if last.replace(version.clone()).as_ref() == Some(&version) {
            continue;
        }
        let (in_force, settings) = (in_force.clone(), context.settings.clone());
        let said = match files::blocking(move || in_force.consider(&settings, chosen)).await {
            Ok(Step::Say(said)) => said,
            Ok(Step::Restart) => {
                return tracing::info!("the node's profile has changed: starting again under it");
            }
            Err(error) => {
                let (name, fingerprint) = version.unwrap_or_default();
                Some(ProfileReport {
                    name,
                    fingerprint,
                    error: Some(error.to_string()),
                    ..ProfileReport::default()
                })
            }
        };
        let error = said
            .as_ref()
            .and_then(|said| Some(format!("Profile {}: {}", said.name, said.error.as_ref()?)));
        retry = error.as_ref().map(|_| Instant::now() + RETRY);
        if let Some(error) = Some(publish(&report, Some(said)))
            .filter(|is_news| *is_news)
            .and(error)
        {
            context.node_event(EventType::Warning, "ProfileNotApplied", error);
        }
    }
}

fn name(profile: &Value) -> String {
    profile["metadata"]["name"]
        .as_str()
        .unwrap_or_default()
        .into()
}

/// Most clusters have no such kind, or don't let nodes read it, and that is no cause for complaint.
async fn watch_all(client: Client, profiles: watch::Sender<Option<BTreeMap<String, Value>>>) {
    let (mut pauses, mut absences) = (
        Backoff::new(Duration::from_secs(1), Duration::from_secs(120)),
        0,
    );
    loop {
        match client
            .get_text(&format!("{PROFILES_PATH}?limit=1"))
            .await
            .map_err(|error| error.code())
        {
            Err(Some(404)) if absences >= ABSENCES => {
                publish(&profiles, Some(BTreeMap::new()));
            }
            Err(Some(404)) => absences += 1,
            Err(Some(403)) => absences = 0,
            _ => {
                let mut watch = client.watch::<Value>(PROFILES_PATH);
                absences = 0;
                loop {
                    match watch.try_next().await {
                        Ok(WatchEvent::Listed(listed)) => {
                            profiles.send_replace(Some(
                                listed.into_iter().map(|it| (name(&it), it)).collect(),
                            ));
                            pauses.reset();
                        }
                        Ok(WatchEvent::Changed(it)) => profiles.send_modify(|all| {
                            _ = all.get_or_insert_default().insert(name(&it), it)
                        }),
                        Ok(WatchEvent::Deleted(it)) => profiles
                            .send_modify(|all| _ = all.get_or_insert_default().remove(&name(&it))),
                        Err(error) if matches!(error.code(), Some(403 | 404)) => break,
                        Err(_) => {}
                    }
                }
            }
        }
        pauses.wait().await;
    }
}

/// It blocks. Says what went wrong.
fn tell_boot_loader(settings: &NodeSettings, arguments: &[String]) -> Option<String> {
    let written = (settings.write_kernel_arguments && affinity::in_host_pid_namespace())
        .then(|| boot_loader::write(Path::new("/"), arguments));
    let note = format!(
        "the boot loader's kernel arguments are out of date: {}",
        written?.err()?
    );
    tracing::warn!("{note}");
    Some(note)
}

impl InForce {
    /// It blocks.
    fn consider(&self, settings: &NodeSettings, chosen: Option<Value>) -> io::Result<Step> {
        let Some(object) = chosen else {
            if self.object.is_some() {
                // An agent that couldn't start must not be asked to.
                plimsoll_node_config::load(&self.flags).map_err(io::Error::other)?;
            }
            files::absent_ok(fs::remove_file(copy(settings)))?;
            tell_boot_loader(settings, &[]);
            return Ok(if self.object.is_some() {
                Step::Restart
            } else {
                Step::Say(None)
            });
        };
        let sound = judge(&self.flags, &object).map_err(io::Error::other)?;
        let host = plimsoll_node_tuning::host::read(Path::new("/")).map_err(io::Error::other)?;
        none_of(sound.profile.validate_for_host(&host)).map_err(io::Error::other)?;
        leaves_memory(&sound.loaded.settings)?;
        if self.object.as_ref().map(fingerprint) != Some(fingerprint(&object)) {
            files::replace_private(
                &copy(settings),
                &serde_json::to_vec(&Stored {
                    format: 1,
                    profile: object,
                })?,
            )?;
            return Ok(Step::Restart);
        }
        let complaint = tell_boot_loader(
            settings,
            &sound.profile.kernel_arguments(host.vendor, &host.cpus),
        );
        Ok(Step::Say(Some(ProfileReport {
            name: sound.profile.metadata.name.clone().unwrap_or_default(),
            fingerprint: fingerprint(&object),
            error: None,
            pending_arguments: sound.profile.pending_arguments(&host),
            notes: self.notes.iter().cloned().chain(complaint).collect(),
            ignored: sound.ignored,
        })))
    }
}

fn leaves_memory(settings: &NodeSettings) -> io::Result<()> {
    let all = machine::memory_bytes().map_err(io::Error::other)? as i64;
    let reserved = [&settings.kube_reserved, &settings.system_reserved]
        .map(|it| it.get("memory").map_or(0, |it| it.value()));
    let margin = settings
        .eviction_hard
        .get("memory.available")
        .map_or(0, |threshold| threshold.of(all));
    match reserved.into_iter().fold(margin, i64::saturating_add) {
        taken if taken > all - LEAST_FOR_PODS => Err(io::Error::other(format!(
            "kubeReserved, systemReserved and evictionHard take {} MiB of this host's {}, and \
             must leave {}",
            taken >> 20,
            all >> 20,
            LEAST_FOR_PODS >> 20
        ))),
        _ => Ok(()),
    }
}
