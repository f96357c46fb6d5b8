//! Pod Security's level for namespaces that have no label for it.

use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Setup;
use crate::objects::items;

const FLAG: &str = "admission-control-config-file";

/// What becomes of a pod that breaks the `baseline` level. It is chosen once for a cluster, and is
/// a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PodSecurity {
    /// It is refused
    Enforce,
    /// It is admitted with a warning
    // A cluster whose settings don't say may have such pods already, and they must be able to start
    // again.
    #[default]
    Warn,
    /// It is admitted
    Open,
}

impl PodSecurity {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl std::fmt::Display for PodSecurity {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

pub(super) fn set_pod_security(setup: &mut Setup, mode: PodSecurity) -> Result<()> {
    let enforced = match mode {
        PodSecurity::Enforce => "baseline",
        PodSecurity::Warn => "privileged",
        PodSecurity::Open => return Ok(()),
    };
    let mut config = match setup.given_file(FLAG)? {
        Some((path, contents)) => movable(&path, contents)?,
        None => with_plugins(vec![]),
    };
    let mut plugins = items(&config["plugins"]).to_vec();
    if plugins.iter().any(|plugin| plugin["name"] == "PodSecurity") {
        return Ok(());
    }
    // kube-system has labels instead of an exemption, under which no label of the user's would
    // count there.
    plugins.push(json!({"name": "PodSecurity", "configuration": {
        "apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration",
        "defaults": {"enforce": enforced, "warn": "baseline", "audit": "baseline"},
    }}));
    config["plugins"] = plugins.into();
    setup.use_file(FLAG, "admission.yaml", config);
    Ok(())
}

fn with_plugins(plugins: Vec<Value>) -> Value {
    json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": plugins})
}

/// The user's file at `path`, in a form that means the same in another folder.
fn movable(path: &Path, mut config: Value) -> Result<Value> {
    // The API server also takes the bare settings of these two plugins.
    let is_bare = ["imagePolicy", "podNodeSelectorPluginConfig"]
        .iter()
        .any(|key| config.get(key).is_some());
    if is_bare {
        let plugins = ["ImagePolicyWebhook", "PodNodeSelector"]
            .map(|name| json!({"name": name, "path": path}));
        return Ok(with_plugins(plugins.into()));
    }
    let Some(plugins) = config
        .get_mut("plugins")
        .filter(|plugins| !plugins.is_null())
    else {
        return Ok(config);
    };
    let plugins = plugins
        .as_array_mut()
        .with_context(|| format!("{}: plugins isn't a list", path.display()))?;
    let folder = path.parent().unwrap_or(path);
    for own_file in plugins
        .iter_mut()
        .filter_map(|plugin| plugin.get_mut("path"))
    {
        if let Some(name) = own_file.as_str().filter(|name| !name.is_empty()) {
            *own_file = json!(folder.join(name));
        }
    }
    Ok(config)
}
