//! Watches the profiles in the API, and reports on the one that selects this node.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use plimsoll_api::{Client, WatchEvent};
use plimsoll_base::{
    Backoff,
    task::{Task, blocking, publish, until},
};
use plimsoll_node_config::NodeSettings;
use plimsoll_node_pod::NodeEvents;
use plimsoll_profile::{PROFILES_PATH, ProfileObject, ProfileReport, profile_for_node};
use tokio::{sync::watch, time::Instant};

use super::{active::ActiveProfile, evaluate::Evaluation};
use crate::node::{LocalNode, ProfileState};

/// An API server that is starting may not know the kind yet, so this many 404s in a row are ignored
/// before the kind counts as absent.
const NOT_FOUNDS_IGNORED: u32 = 5;
/// A profile that can't be applied is tried again this often, since the cause may be on the node.
const RETRY_PERIOD: Duration = Duration::from_secs(60);

/// All profiles by name, or `None` until they have been listed.
type Profiles = Option<BTreeMap<String, ProfileObject>>;

pub struct ProfileWatcher {
    pub client: Client,
    pub settings: Arc<NodeSettings>,
    pub node: watch::Receiver<LocalNode>,
    pub events: NodeEvents,
    /// What the Node is to say about its profile.
    pub state: watch::Sender<ProfileState>,
}

impl ProfileWatcher {
    /// Returns when the agent must start again, under another profile or under none.
    pub async fn run(mut self, active: ActiveProfile) {
        let active = Arc::new(active);
        let (sender, mut profiles) = watch::channel(None);
        let _watch = Task::spawn(watch_profiles(self.client.clone(), sender));
        let mut retry_at = None;
        let mut last_evaluated = None;
        loop {
            tokio::select! {
                Ok(()) = profiles.changed() => {}
                Ok(()) = self.node.changed() => {}
                () = until(retry_at) => {
                    retry_at = None;
                    last_evaluated = None;
                }
            }
            let selected = match (&*profiles.borrow(), &*self.node.borrow()) {
                (Some(all), node) if node.uid.is_some() => {
                    profile_for_node(all.values(), &node.labels).cloned()
                }
                _ => continue,
            };
            let version = selected
                .as_ref()
                .map(|profile| (profile.name().to_owned(), profile.fingerprint()));
            if last_evaluated.as_ref() == Some(&version) {
                continue;
            }
            last_evaluated = Some(version.clone());

            let active = active.clone();
            let settings = self.settings.clone();
            match blocking(move || active.evaluate(&settings, selected)).await {
                Ok(Evaluation::NeedsRestart) => break,
                Ok(Evaluation::UpToDate(state)) => {
                    publish(&self.state, state);
                    retry_at = None;
                }
                Err(error) => {
                    let (name, fingerprint) = version.unwrap_or_default();
                    self.report_error(name, fingerprint, error.to_string());
                    retry_at = Some(Instant::now() + RETRY_PERIOD);
                }
            }
        }
        tracing::info!("the node's profile has changed: starting again under it");
    }

    /// Puts the error in the Node's report, and records an event if it is a new one.
    fn report_error(&self, name: String, fingerprint: String, error: String) {
        let message = format!("Profile {name}: {error}");
        let report = ProfileReport {
            name,
            fingerprint,
            error: Some(error),
            ..ProfileReport::default()
        };
        if publish(&self.state, ProfileState::Selected(report)) {
            self.events.warning("ProfileNotApplied", message);
        }
    }
}

/// Most clusters have no such kind, or don't let nodes read it. That is no cause for a warning, so
/// this asks quietly before it opens a watch.
async fn watch_profiles(client: Client, profiles: watch::Sender<Profiles>) {
    let mut back_off = Backoff::new(Duration::from_secs(1), Duration::from_secs(120));
    let mut not_founds = 0;
    loop {
        let response = client.get_text(&format!("{PROFILES_PATH}?limit=1")).await;
        match response.map_err(|error| error.code()) {
            Err(Some(404)) if not_founds < NOT_FOUNDS_IGNORED => not_founds += 1,
            Err(Some(404)) => {
                publish(&profiles, Some(BTreeMap::new()));
            }
            Err(Some(403)) => not_founds = 0,
            _ => {
                not_founds = 0;
                watch_until_refused(&client, &profiles, &mut back_off).await;
            }
        }
        back_off.wait().await;
    }
}

async fn watch_until_refused(
    client: &Client,
    profiles: &watch::Sender<Profiles>,
    back_off: &mut Backoff,
) {
    let mut watch = client.watch::<ProfileObject>(PROFILES_PATH);
    loop {
        match watch.try_next().await {
            Ok(WatchEvent::Listed(listed)) => {
                let by_name = listed
                    .into_iter()
                    .map(|profile| (profile.name().to_owned(), profile));
                profiles.send_replace(Some(by_name.collect()));
                back_off.reset();
            }
            Ok(WatchEvent::Changed(profile)) => profiles.send_modify(|all| {
                all.get_or_insert_default()
                    .insert(profile.name().to_owned(), profile);
            }),
            Ok(WatchEvent::Deleted(profile)) => profiles.send_modify(|all| {
                all.get_or_insert_default().remove(profile.name());
            }),
            Err(error) if matches!(error.code(), Some(403 | 404)) => return,
            Err(_) => {}
        }
    }
}
