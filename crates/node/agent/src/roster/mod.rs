//! Which pods are to be on the node. It follows their sources, admits them, and gives each a
//! worker.

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

mod admission;
mod assign;
mod handle;
mod orphans;
mod preemption;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::TryFutureExt;
pub use handle::Handle;
use k8s_openapi::api::core::v1::Pod;
use plimsoll_api::{Unreadable, Watch, WatchEvent, escape};
use plimsoll_base::{Backoff, task::publish};
use plimsoll_model::{Qos, Uid, fit::PodDemand};
use plimsoll_node_pod::{
    PodExt,
    annotations::{CONFIG_MIRROR, CONFIG_SOURCE},
};
use tokio::sync::{mpsc, watch};

use crate::{
    Error,
    context::{Context, Scope},
    pinning,
    pod::{Desired, Milestone, Remote, Verdict, Worker},
    runtime::survey::{self, Survey},
    statics::{
        ManifestDir, StaticPods,
        mirrors::{self, MirrorPod},
    },
    takeover,
};

/// How long the start waits for the API's pods before it goes on with the static ones.
const FIRST_LIST: Duration = Duration::from_secs(2);

enum Message {
    Statics(StaticPods),
    Surveyed(Survey),
    Worker(Uid, Milestone),
    End(Uid, Verdict),
    ShuttingDown(bool),
}

/// A pod as its source has it.
struct Wanted {
    pod: Arc<Pod>,
    /// For a pod from the offline cache, this holds the status that was cached with it.
    remote: Option<Arc<Remote>>,
}

struct Entry {
    desired: watch::Sender<Desired>,
    /// It never changes, and is needed for all pods whenever one does.
    class: Qos,
    /// What the pod holds of the node, from its admission to its release.
    claim: Option<PodDemand>,
    released: bool,
}

pub struct Roster {
    context: Arc<Context>,
    handle: Handle,
    messages: mpsc::UnboundedReceiver<Message>,
    wanted: HashMap<Uid, Wanted>,
    workers: HashMap<Uid, Entry>,
    /// The pods that wait for room, to start or to grow.
    waiting: HashSet<Uid>,
    /// The pods that the runtime had when we started, until the first list.
    inherited: Survey,
    statics: StaticPods,
    /// By their own UID.
    mirrors: BTreeMap<Uid, (MirrorPod, Arc<Remote>)>,
    mirror_state: watch::Sender<mirrors::MirrorState>,
    /// Whether we know all the API's pods. Until then none is an orphan.
    listed: bool,
    /// The API's pods that can't be decoded. They stay as they are, and are no orphans.
    unreadable: HashSet<Uid>,
    /// Whether the files and cgroups of an earlier agent's pods have been looked through.
    swept: bool,
    /// The UIDs of `inherited`, until then. Those pods are judged by what the runtime says of them.
    found_at_start: HashSet<Uid>,
    shutting_down: bool,
}

/// What was found at start.
pub struct Inherited {
    survey: Survey,
    folder: ManifestDir,
    watch: Option<Watch<Box<Pod>>>,
    list: Option<WatchEvent<Box<Pod>>>,
}

impl Roster {
    pub fn new(context: Arc<Context>) -> (Self, Handle) {
        let (inbox, messages) = mpsc::unbounded_channel();
        let handle = Handle {
            inbox,
            views: Arc::default(),
            burstable_cpu: Default::default(),
            mirrored: Default::default(),
            running: Default::default(),
        };
        let roster = Self {
            listed: context.client.is_none(),
            context,
            handle: handle.clone(),
            messages,
            wanted: HashMap::new(),
            workers: HashMap::new(),
            waiting: HashSet::new(),
            inherited: Survey::new(),
            statics: StaticPods::default(),
            mirrors: BTreeMap::new(),
            mirror_state: Default::default(),
            unreadable: HashSet::new(),
            swept: false,
            found_at_start: HashSet::new(),
            shutting_down: false,
        };
        (roster, handle)
    }

    /// Finds what runs here and what should, and checks that we can take it over. It changes
    /// nothing.
    pub fn look_around(&self) -> impl Future<Output = Result<Inherited, Error>> + use<> {
        let context = self.context.clone();
        async move {
            let mut pauses = Backoff::default();
            let survey = loop {
                match pinning::recover(&context)
                    .and_then(|()| survey::take(&context))
                    .await
                {
                    Ok(survey) => break survey,
                    Err(error) => tracing::warn!("waiting for the container runtime: {error}"),
                }
                pauses.wait().await;
            };
            let path = format!(
                "/api/v1/pods?fieldSelector=spec.nodeName%3D{}",
                escape(&context.settings.node_name)
            );
            let mut watch = context
                .client
                .as_ref()
                .map(|client| client.watch::<Box<Pod>>(&path));
            let list = match &mut watch {
                Some(watch) => tokio::time::timeout(FIRST_LIST, watch.try_next())
                    .await
                    .ok()
                    .and_then(Result::ok),
                None => None,
            };
            let folder = ManifestDir::open(context.settings.clone(), &context.paths, &survey);
            let statics = folder.pods().pods;
            let listed = if let Some(WatchEvent::Listed(pods)) = &list {
                &pods[..]
            } else {
                &[]
            };
            takeover::check(
                &context.paths,
                &survey,
                listed
                    .iter()
                    .map(|pod| &**pod)
                    .chain(statics.iter().map(|pod| &**pod)),
            )?;
            Ok(Inherited {
                survey,
                folder,
                watch,
                list,
            })
        }
    }

    /// Returns only if a late first list shows that kubelet's pods can't be taken over.
    pub async fn run(mut self, inherited: Inherited) -> Result<(), Error> {
        let Inherited {
            survey,
            folder,
            mut watch,
            list,
        } = inherited;
        self.found_at_start = survey.keys().cloned().collect();
        (self.inherited, self.statics) = (survey, folder.pods());
        self.share_mirrors();
        if let Some(client) = self.context.client.clone() {
            tokio::spawn(mirrors::run(
                client,
                self.context.settings.node_name.clone(),
                self.context.facts.clone(),
                self.mirror_state.subscribe(),
                self.handle.mirrored.clone(),
            ));
        }
        self.wanted.extend(self.statics.pods.iter().map(|pod| {
            (
                pod.uid(),
                Wanted {
                    pod: pod.clone(),
                    remote: None,
                },
            )
        }));
        let handle = self.handle.clone();
        tokio::spawn(folder.watch(move |statics| handle.send(Message::Statics(statics))));
        match list {
            Some(list) => self.api(list, unreadable(&watch)).await?,
            None => {
                for mut pod in Worker::cached(&self.context) {
                    self.note(&mut pod);
                }
                self.settle().await;
            }
        }
        self.handle.running.send_replace(true);
        tokio::spawn(resync(self.context.clone(), self.handle.clone()));

        let mut facts = self.context.facts.clone();
        let mut ledger = self.context.pins.ledger();
        loop {
            let next = async { Some(watch.as_mut()?.next().await) };
            tokio::select! {
                // First, so that a pod's room is free here before anyone who saw it end can ask for
                // that room.
                biased;
                Some(message) = self.messages.recv() => self.receive(message).await,
                Some(event) = next => self.api(event, unreadable(&watch)).await?,
                Ok(()) = facts.changed() => self.assign(self.waiting.iter().cloned().collect()).await,
                Ok(()) = ledger.changed() => self.assign(self.waiting.iter().cloned().collect()).await,
            }
        }
    }

    /// `unreadable` is what the watch can't decode at present.
    async fn api(
        &mut self,
        event: WatchEvent<Box<Pod>>,
        unreadable: Vec<Unreadable>,
    ) -> Result<(), Error> {
        self.set_unreadable(unreadable);
        match event {
            WatchEvent::Listed(pods) => {
                takeover::check(
                    &self.context.paths,
                    &self.inherited,
                    pods.iter().map(|pod| &**pod),
                )?;
                let present: HashSet<_> = pods
                    .iter()
                    .map(|pod| pod.uid())
                    .chain(self.unreadable.clone())
                    .collect();
                self.wanted
                    .retain(|uid, wanted| wanted.pod.is_static() || present.contains(uid));
                self.mirrors.retain(|uid, _| self.unreadable.contains(uid));
                for mut pod in pods {
                    self.note(&mut pod);
                }
                self.listed = true;
                self.settle().await;
            }
            WatchEvent::Changed(mut pod) => {
                let uid = self.note(&mut pod);
                self.assign(vec![uid]).await;
            }
            WatchEvent::Deleted(mut pod) => {
                let (own, uid) = (pod.uid(), self.note(&mut pod));
                self.mirrors.remove(&own);
                // Its last version holds the grace period that the user asked for.
                if let Some((last, entry)) = self.wanted.remove(&own).zip(self.workers.get(&own)) {
                    entry.desired.send_modify(|desired| {
                        desired.pod = Arc::new(Pod {
                            metadata: last.pod.metadata.clone(),
                            ..(*desired.pod).clone()
                        });
                    });
                }
                self.assign(vec![uid]).await;
            }
        }
        self.share_mirrors();
        Ok(())
    }

    /// A pod that is new among them gets a warning, since it won't start or change.
    fn set_unreadable(&mut self, pods: Vec<Unreadable>) {
        let known = std::mem::take(&mut self.unreadable);
        for Unreadable {
            namespace,
            name,
            uid,
            reason,
        } in pods
        {
            let uid = Uid::new(uid);
            if !known.contains(&uid) {
                let pod = Pod {
                    metadata: orphans::identity(&uid, &namespace, &name),
                    ..Pod::default()
                };
                let message =
                    format!("The node can't read this pod, and leaves it as it is: {reason}");
                Scope::of(&self.context, &Arc::new(pod)).warn("FailedValidation", message);
            }
            self.unreadable.insert(uid);
        }
    }

    /// Records a pod from the API, and returns the UID of the pod that it bears on.
    fn note(&mut self, pod: &mut Pod) -> Uid {
        let (uid, remote) = (pod.uid(), Remote::take(pod));
        if let Some(of) = pod.annotation(CONFIG_MIRROR).map(Uid::new) {
            let mirror = MirrorPod {
                path: pod.api_path(),
                of: of.clone(),
                deleting: pod.metadata.deletion_timestamp.is_some(),
            };
            self.mirrors.insert(uid, (mirror, remote));
            return of;
        }
        // Set here, so that no pod can pose as a static one.
        pod.metadata
            .annotations
            .get_or_insert_default()
            .insert(CONFIG_SOURCE.into(), "api".into());
        let same = self
            .wanted
            .get(&uid)
            .map(|wanted| &wanted.pod)
            .filter(|known| ***known == *pod)
            .cloned();
        // A clone holds no spare capacity, which lists fresh from the decoder do.
        self.wanted.insert(
            uid.clone(),
            Wanted {
                pod: same.unwrap_or_else(|| Arc::new(pod.clone())),
                remote: Some(remote),
            },
        );
        uid
    }

    async fn receive(&mut self, message: Message) {
        match message {
            Message::Statics(statics) => {
                self.wanted.retain(|_, wanted| !wanted.pod.is_static());
                self.wanted.extend(statics.pods.iter().map(|pod| {
                    (
                        pod.uid(),
                        Wanted {
                            pod: pod.clone(),
                            remote: None,
                        },
                    )
                }));
                self.statics = statics;
                self.assign_all().await;
                self.sweep();
                self.share_mirrors();
            }
            Message::Surveyed(survey) => {
                for (uid, entry) in &self.workers {
                    let surveyed = survey
                        .get(uid)
                        .map(|found| found.fingerprint)
                        .unwrap_or_default();
                    entry.desired.send_if_modified(|desired| {
                        std::mem::replace(&mut desired.surveyed, surveyed) != surveyed
                    });
                }
                self.remove_orphans(&survey);
                self.share_mirrors();
            }
            Message::Worker(uid, milestone) => {
                self.context.pins.release(&uid);
                if milestone == Milestone::Gone {
                    self.workers.remove(&uid);
                } else if let Some(entry) = self.workers.get_mut(&uid) {
                    (entry.claim, entry.released) = (None, true);
                }
                self.assign(self.waiting.iter().cloned().chain([uid]).collect())
                    .await;
                self.share_mirrors();
            }
            Message::End(uid, verdict) => self.end(&uid, verdict),
            Message::ShuttingDown(shutting_down) => {
                self.shutting_down = shutting_down;
                for entry in self
                    .workers
                    .values_mut()
                    .filter(|entry| !shutting_down && entry.desired.borrow().pod.is_static())
                {
                    entry.desired.send_modify(|desired| {
                        drop(desired.verdict.take_if(|verdict| verdict.disruption))
                    });
                    if std::mem::take(&mut entry.released) {
                        self.context.pins.adopt(&entry.desired.borrow().pod);
                    }
                }
                self.assign_all().await;
            }
        }
    }

    fn end(&self, uid: &Uid, verdict: Verdict) {
        if let Some(entry) = self.workers.get(uid).filter(|entry| !entry.released) {
            entry.desired.send_modify(|desired| {
                // The first reason stands, but a later one may be in more of a hurry.
                let grace = verdict.grace;
                let first = desired.verdict.get_or_insert(verdict);
                first.grace = first.grace.into_iter().chain(grace).min();
            });
        }
    }

    fn share_mirrors(&self) {
        let mirrors = self
            .mirrors
            .iter()
            .map(|(uid, (mirror, _))| (uid.clone(), mirror.clone()));
        let is_ending = |uid: &Uid| {
            self.workers
                .get(uid)
                .is_some_and(|entry| entry.desired.borrow().removed && !entry.released)
        };
        let ending = self
            .mirrors
            .values()
            .map(|(mirror, _)| mirror.of.clone())
            .filter(is_ending)
            .collect();
        let mirrors = self.listed.then(|| mirrors.collect());
        publish(
            &self.mirror_state,
            mirrors::MirrorState {
                statics: self.statics.clone(),
                mirrors,
                ending,
            },
        );
    }
}

fn unreadable(watch: &Option<Watch<Box<Pod>>>) -> Vec<Unreadable> {
    watch
        .iter()
        .flat_map(|watch| watch.unreadable())
        .cloned()
        .collect()
}

/// Catches what no event told of, such as a container that someone removed by hand.
async fn resync(context: Arc<Context>, handle: Handle) {
    for round in 0u64.. {
        tokio::time::sleep(context.settings.sync_frequency).await;
        match survey::take(&context).await {
            Ok(survey) => handle.send(Message::Surveyed(survey)),
            Err(error) => tracing::warn!("can't list the runtime's pods: {error}"),
        }
        // By now the pods have read from the cache all that they need, unless the API is away.
        if round > 0 && context.facts.borrow().uid.is_some() {
            context.cache.sweep();
        }
    }
}
