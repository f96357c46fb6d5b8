//! The documents that say what is served here.

use serde_json::{Value, json};

use super::route::Resource;
use super::{GROUP, GROUP_VERSION, VERSION};

pub fn document(path: &str) -> Option<Value> {
    let version = json!({"groupVersion": GROUP_VERSION, "version": VERSION});
    let group = json!({"kind": "APIGroup", "apiVersion": "v1", "name": GROUP, "versions": [version], "preferredVersion": version});
    Some(match *path.split('/').collect::<Vec<_>>() {
        ["", "apis"] => json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": [group]}),
        ["", "apis", GROUP] => group,
        ["", "apis", GROUP, VERSION] => {
            // Without `watch` and `delete`, the garbage collector and the namespace controller
            // leave these alone.
            let resources = [Resource::Nodes, Resource::Pods].map(|resource| {
                json!({
                    "name": resource.name(), "singularName": "", "kind": resource.kind(),
                    "namespaced": resource == Resource::Pods, "verbs": ["get", "list"],
                })
            });
            json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": GROUP_VERSION, "resources": resources})
        }
        // Nothing here is written, so no client needs a schema. The API server logs errors unless
        // it gets these.
        ["", "openapi", "v2"] => {
            json!({"swagger": "2.0", "info": {"title": GROUP, "version": VERSION}, "paths": {}})
        }
        ["", "openapi", "v3"] => json!({"paths": {}}),
        _ => return None,
    })
}
