//! The default Pod Security level, for namespaces that have no label for it.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Setup;
use crate::api::items;
use crate::config::PodSecurity;

const FLAG: &str = "admission-control-config-file";

/// Adds the PodSecurity plugin's defaults, unless the user's file configures that plugin.
pub(super) fn set_pod_security(setup: &mut Setup, mode: PodSecurity) -> Result<()> {
    let enforced = match mode {
        PodSecurity::Enforce => "baseline",
        PodSecurity::Warn => "privileged",
        PodSecurity::Open => return Ok(()),
    };
    let mut config = match setup.given_file(FLAG)? {
        Some((path, contents)) => with_absolute_paths(&path, contents)?,
        None => with_plugins(vec![]),
    };
    let mut plugins = items(&config["plugins"]).to_vec();
    if plugins.iter().any(|plugin| plugin["name"] == "PodSecurity") {
        return Ok(());
    }
    // kube-system gets labels and not an exemption, because an exemption would also override any
    // label that the user sets there.
    plugins.push(json!({"name": "PodSecurity", "configuration": {
        "apiVersion": "pod-security.admission.config.k8s.io/v1",
        "kind": "PodSecurityConfiguration",
        "defaults": {"enforce": enforced, "warn": "baseline", "audit": "baseline"},
    }}));
    config["plugins"] = plugins.into();
    setup.use_file(FLAG, "admission.yaml", config);
    Ok(())
}

fn with_plugins(plugins: Vec<Value>) -> Value {
    json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": plugins,
    })
}

/// Rewrites the user's file at `path`, so that a copy in another folder means the same.
fn with_absolute_paths(path: &Path, mut config: Value) -> Result<Value> {
    // The API server also accepts a file that holds only the settings of these two plugins.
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
