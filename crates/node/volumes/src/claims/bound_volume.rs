//! The record of the PersistentVolume that a pod's claim led to. It is kept in the pod's directory,
//! so that the API server is asked only once.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeSpec};
use plimsoll_base::files;
use plimsoll_model::{items, local_volumes::PROVISIONER};
use serde::{Deserialize, Serialize};

use crate::layout;

const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const SUPPLEMENTAL_GROUP: &str = "pv.beta.kubernetes.io/gid";
const UNKNOWN_KIND: &str = "an unknown kind";

/// A PersistentVolume that no plugin can set up.
#[derive(Debug, thiserror::Error)]
#[error("the PersistentVolume {name} has {feature}")]
pub struct UnsupportedVolume {
    pub name: String,
    /// What the volume asks for, such as `nfs` or `volumeMode: Block`.
    pub feature: String,
}

/// What the node needs to know of a PersistentVolume. Its JSON is a stored format.
#[derive(Serialize, Deserialize)]
pub struct BoundVolume {
    /// The PersistentVolume's name.
    pub name: String,
    /// Where the data is on the host.
    pub path: PathBuf,
    #[serde(rename = "kind")]
    pub source: BoundSource,
    /// A supplemental group for the containers that use the volume.
    pub group: Option<i64>,
}

/// The kinds of PersistentVolume that have a plugin.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BoundSource {
    Local {
        /// The volume's `mountOptions`.
        options: Vec<String>,
    },
    HostPath {
        #[serde(rename = "expected")]
        type_: String,
    },
    /// A hostPath that our provisioner made.
    Provisioned,
}

impl BoundVolume {
    pub fn new(volume: &PersistentVolume) -> Result<Self, UnsupportedVolume> {
        let name = volume.metadata.name.as_deref().unwrap_or_default();
        let annotation = |key: &str| Some(volume.metadata.annotations.as_ref()?.get(key)?.as_str());
        let unsupported = |feature: &str| UnsupportedVolume {
            name: name.into(),
            feature: feature.into(),
        };
        let Some(spec) = &volume.spec else {
            return Err(unsupported(UNKNOWN_KIND));
        };
        if spec.volume_mode.as_deref() == Some("Block") {
            return Err(unsupported("volumeMode: Block"));
        }
        let options = items(&spec.mount_options).to_vec();
        let (path, source) = if let Some(local) = &spec.local {
            (PathBuf::from(&local.path), BoundSource::Local { options })
        } else if let Some(host_path) = &spec.host_path {
            if !options.is_empty() {
                return Err(unsupported("mountOptions on a hostPath"));
            }
            let path = PathBuf::from(&host_path.path);
            let is_provisioned = annotation(PROVISIONED_BY) == Some(PROVISIONER)
                && layout::provisioned_dir(name).is_some_and(|dir| dir == path);
            let source = if is_provisioned {
                BoundSource::Provisioned
            } else {
                let type_ = host_path.type_.clone().unwrap_or_default();
                BoundSource::HostPath { type_ }
            };
            (path, source)
        } else {
            let field = source_field(spec);
            return Err(unsupported(field.as_deref().unwrap_or(UNKNOWN_KIND)));
        };
        Ok(Self {
            name: name.into(),
            path,
            source,
            group: annotation(SUPPLEMENTAL_GROUP).and_then(|group| group.parse().ok()),
        })
    }

    /// Whether its `mountOptions` forbid writing.
    pub fn is_read_only(&self) -> bool {
        matches!(&self.source, BoundSource::Local { options } if options.iter().any(|it| it == "ro"))
    }

    /// Reads the record for the pod's volume `volume_name`, if there is a good one. It blocks.
    pub fn read(pod_dir: &Path, volume_name: &str) -> Option<Self> {
        let json = fs::read(layout::claim_records_dir(pod_dir).join(volume_name)).ok()?;
        serde_json::from_slice(&json).ok()
    }

    /// Writes the record for the pod's volume `volume_name`. It blocks.
    pub fn write(&self, pod_dir: &Path, volume_name: &str) -> io::Result<()> {
        files::make_dirs(pod_dir, 0o750)?;
        let file = layout::claim_records_dir(pod_dir).join(volume_name);
        files::replace_private(&file, &serde_json::to_vec(self)?)
    }

    /// Returns the path that the pod's containers mount.
    pub fn host_path(&self, pod_dir: &Path) -> PathBuf {
        match self.source {
            BoundSource::Local { .. } => {
                layout::plugin_dir(pod_dir, layout::LOCAL_VOLUME).join(&self.name)
            }
            BoundSource::HostPath { .. } | BoundSource::Provisioned => self.path.clone(),
        }
    }
}

/// Returns the name of the field that holds the volume's source, such as `csi`.
fn source_field(spec: &PersistentVolumeSpec) -> Option<String> {
    // Apart from these, the source is the only field that holds an object.
    const OTHER_OBJECTS: [&str; 3] = ["capacity", "claimRef", "nodeAffinity"];
    let fields = serde_json::to_value(spec).ok()?;
    fields
        .as_object()?
        .iter()
        .find(|(key, value)| value.is_object() && !OTHER_OBJECTS.contains(&key.as_str()))
        .map(|(key, _)| key.clone())
}

/// Whether any pod in `pods_dir` has a record of the PersistentVolume `name`. It blocks.
pub fn is_recorded_by_any_pod(pods_dir: &Path, name: &str) -> bool {
    files::names(pods_dir).iter().any(|uid| {
        let pod_dir = pods_dir.join(uid);
        files::names(&layout::claim_records_dir(&pod_dir))
            .iter()
            .filter_map(|volume_name| BoundVolume::read(&pod_dir, volume_name))
            .any(|bound| bound.name == name)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json, to_value};

    use super::*;

    fn bound(spec: Value) -> Result<BoundVolume, UnsupportedVolume> {
        BoundVolume::new(&from_value(json!({"metadata": {"name": "pv"}, "spec": spec})).unwrap())
    }

    #[test]
    fn the_record_keeps_its_stored_format() {
        for (spec, kind) in [
            (
                json!({"local": {"path": "/data"}, "mountOptions": ["ro"]}),
                json!({"local": {"options": ["ro"]}}),
            ),
            (
                json!({"hostPath": {"path": "/data", "type": "Directory"}}),
                json!({"hostPath": {"expected": "Directory"}}),
            ),
        ] {
            let stored = json!({"name": "pv", "path": "/data", "kind": kind, "group": null});
            assert_eq!(to_value(bound(spec).unwrap()).unwrap(), stored);
        }
        assert_eq!(to_value(BoundSource::Provisioned).unwrap(), "provisioned");
    }

    #[test]
    fn a_volume_without_a_plugin_names_its_kind() {
        let spec = json!({"capacity": {"storage": "1Gi"}, "nfs": {"server": "s", "path": "/"}});
        let error = bound(spec).err().unwrap();
        assert_eq!(error.to_string(), "the PersistentVolume pv has nfs");
    }
}
