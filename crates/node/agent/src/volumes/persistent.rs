//! The volumes behind claims. What a claim led to is noted in the pod's folder, so that the API is
//! asked only once.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use k8s_openapi::api::core::v1::{PersistentVolume, Pod, Volume};
use plimsoll_model::{items, local_volumes, selectors::selector_matches};
use serde::{Deserialize, Serialize};

use super::{host_path, local, ownership::Ownership, provisioned};
use crate::{context::Scope, files, manifest::Manifest, sources::claims};

/// In a pod's folder. It holds a [`Bound`] for each claim, under the volume's name in the pod.
pub const NOTES: &str = "plimsoll-claims";
/// How long a check of node affinity waits for the agent's first sight of its Node.
const FIRST_SIGHT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub struct Bound {
    /// The PersistentVolume's.
    pub name: String,
    path: PathBuf,
    kind: Kind,
    /// A group that the volume asks its users to have.
    group: Option<i64>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Kind {
    Local { options: Vec<String> },
    HostPath { expected: String },
    Provisioned,
}

pub enum Problem {
    /// It may pass.
    Failed(String),
    /// The kind of volume, which we lack.
    Lacking(String),
}

pub fn is_claim(volume: &Volume) -> bool {
    volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some()
}

pub fn is_read_only(volume: &Volume) -> bool {
    volume
        .persistent_volume_claim
        .as_ref()
        .is_some_and(|source| source.read_only == Some(true))
}

/// The groups that the pod's volumes add to its containers. It blocks.
pub fn groups(pod_folder: &Path, pod: &Pod) -> Vec<i64> {
    let claims = items(&pod.spec().volumes)
        .iter()
        .filter(|volume| is_claim(volume));
    claims
        .filter_map(|volume| Bound::read(pod_folder, &volume.name)?.group)
        .collect()
}

/// Whether a pod in `pods` has the PersistentVolume `name` set up. It blocks.
pub fn is_set_up(pods: &Path, name: &str) -> bool {
    files::names(pods)
        .iter()
        .map(|uid| pods.join(uid))
        .any(|pod| {
            files::names(&pod.join(NOTES))
                .iter()
                .any(|note| Bound::read(&pod, note).is_some_and(|it| it.name == name))
        })
}

impl Bound {
    pub fn read(pod_folder: &Path, volume: &str) -> Option<Self> {
        serde_json::from_slice(&fs::read(pod_folder.join(NOTES).join(volume)).ok()?).ok()
    }

    /// What containers mount.
    pub fn source(&self, pod_folder: &Path) -> PathBuf {
        if self.is_local() {
            local::point(pod_folder, &self.name)
        } else {
            self.path.clone()
        }
    }

    /// For each start of a container, since the runtime would put an empty folder in place of a
    /// lost one. It blocks.
    pub fn check_not_lost(&self) -> io::Result<()> {
        if self.is_provisioned() {
            provisioned::check(&self.path)
        } else {
            Ok(())
        }
    }

    fn is_provisioned(&self) -> bool {
        matches!(self.kind, Kind::Provisioned)
    }

    pub fn is_local(&self) -> bool {
        matches!(self.kind, Kind::Local { .. })
    }

    fn of(volume: PersistentVolume) -> Result<Self, Problem> {
        let (name, spec) = (
            volume.metadata.name.unwrap_or_default(),
            volume.spec.unwrap_or_default(),
        );
        let annotations = volume.metadata.annotations.unwrap_or_default();
        let annotation = |key: &str| annotations.get(key).map(String::as_str);
        let options = items(&spec.mount_options).to_vec();
        let (path, kind) = match (&spec.local, &spec.host_path) {
            _ if spec.volume_mode.as_deref() == Some("Block") => {
                return Err(lacking(&name, "volumeMode: Block"));
            }
            (Some(local), _) => (PathBuf::from(&local.path), Kind::Local { options }),
            (_, Some(_)) if !options.is_empty() => {
                return Err(lacking(&name, "mountOptions on a hostPath"));
            }
            (_, Some(host)) => {
                let path = PathBuf::from(&host.path);
                let ours = annotation("pv.kubernetes.io/provisioned-by")
                    == Some(local_volumes::PROVISIONER)
                    && provisioned::folder(&name).is_some_and(|folder| folder == path);
                let expected = host.type_.clone().unwrap_or_default();
                (
                    path,
                    if ours {
                        Kind::Provisioned
                    } else {
                        Kind::HostPath { expected }
                    },
                )
            }
            _ => {
                // The source is the one other field that holds an object.
                let fields = serde_json::to_value(&spec).unwrap_or_default();
                let source = fields
                    .as_object()
                    .into_iter()
                    .flatten()
                    .find(|(key, value)| {
                        value.is_object()
                            && !["capacity", "claimRef", "nodeAffinity"].contains(&key.as_str())
                    });
                return Err(lacking(
                    &name,
                    source.map_or("an unknown kind", |(key, _)| key.as_str()),
                ));
            }
        };
        let group = annotation("pv.beta.kubernetes.io/gid").and_then(|group| group.parse().ok());
        Ok(Self {
            name,
            path,
            kind,
            group,
        })
    }

    fn attach(
        &self,
        pod_folder: &Path,
        read_only: bool,
        ownership: Option<Ownership>,
    ) -> io::Result<()> {
        match &self.kind {
            Kind::Local { options } => local::bind(
                &self.path,
                &self.source(pod_folder),
                options,
                read_only,
                ownership,
            ),
            Kind::HostPath { expected } => host_path::check(&self.path, expected),
            Kind::Provisioned => provisioned::check(&self.path),
        }
    }
}

fn lacking(name: &str, what: &str) -> Problem {
    Problem::Lacking(format!("the PersistentVolume {name} has {what}"))
}

fn failed(name: &str, error: io::Error) -> Problem {
    Problem::Failed(format!(
        "MountVolume.SetUp failed for volume {name:?} : {error}"
    ))
}

pub async fn set_up(scope: &Scope, volume: &Volume) -> Result<(), Problem> {
    let (pod, folder) = (&scope.pod, scope.context.paths.pod(&scope.pod.uid()));
    let (at, name) = (folder.clone(), volume.name.clone());
    let recalled =
        files::blocking(move || Ok((Bound::read(&at, &name), at.join("containers").exists())))
            .await;
    let bound = match recalled.map_err(|error| failed(&volume.name, error))? {
        (Some(bound), _) => bound,
        (None, has_run) => resolve(scope, volume, has_run).await?,
    };
    // Two of a pod's volumes may name one claim, and then share a mount.
    let claim = claims::name(pod, volume);
    let read_only = items(&pod.spec().volumes)
        .iter()
        .filter(|one| claims::name(pod, one) == claim)
        .all(is_read_only);
    let ownership = Ownership::of(pod.spec()).filter(|_| !read_only);
    let (name, note) = (bound.name.clone(), folder.join(NOTES).join(&volume.name));
    let done = files::blocking(move || {
        if bound.is_local() && local::is_device(&bound.path) {
            return Ok(Err(lacking(&bound.name, "a device as its local.path")));
        }
        bound.attach(&folder, read_only, ownership)?;
        files::make_dirs(&folder, 0o750)?;
        files::replace_private(&note, &serde_json::to_vec(&bound)?).map(Ok)
    });
    done.await.map_err(|error| failed(&name, error))?
}

async fn resolve(scope: &Scope, volume: &Volume, has_run: bool) -> Result<Bound, Problem> {
    let found = claims::bound_volume(scope, volume, has_run).await;
    let found = found.map_err(|cause| {
        Problem::Failed(format!("Unable to mount volume {:?}: {cause}", volume.name))
    })?;
    let affinity = found
        .spec
        .as_ref()
        .and_then(|spec| spec.node_affinity.as_ref()?.required.clone());
    let is_recorded = provisioned::is_recorded(&found.metadata);
    let bound = Bound::of(*found)?;
    if let Some(required) = affinity {
        let mut facts = scope.context.facts.clone();
        let seen = tokio::time::timeout(FIRST_SIGHT, facts.wait_for(|facts| facts.uid.is_some()))
            .await
            .is_ok();
        if !(seen
            && selector_matches(
                &required,
                &scope.context.settings.node_name,
                &facts.borrow().labels,
            ))
        {
            let cause = if seen {
                "no matching NodeSelectorTerms"
            } else {
                "the Node's labels aren't known yet"
            };
            let name = &bound.name;
            return Err(Problem::Failed(format!(
                "MountVolume.NodeAffinity check failed for volume {name:?} : {cause}"
            )));
        }
    }
    if bound.is_provisioned() && !is_recorded {
        let claim = claims::name(&scope.pod, volume).unwrap_or_default();
        let made = provisioned::make_once(scope, &claim, &bound.name, bound.path.clone()).await;
        made.map_err(|error| failed(&bound.name, error))?;
    }
    Ok(bound)
}
