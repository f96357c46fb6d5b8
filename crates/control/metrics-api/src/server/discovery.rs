//! The discovery documents, which tell the API server and its clients what is served here.

use serde_json::{Value, json};

use super::route::Resource;
use super::{GROUP, GROUP_VERSION, VERSION};

pub fn document(path: &str) -> Option<Value> {
    Some(match *path.split('/').collect::<Vec<_>>() {
        ["", "apis"] => json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": [group()]}),
        ["", "apis", GROUP] => group(),
        ["", "apis", GROUP, VERSION] => json!({
            "kind": "APIResourceList",
            "apiVersion": "v1",
            "groupVersion": GROUP_VERSION,
            "resources": [api_resource(Resource::Nodes), api_resource(Resource::Pods)],
        }),
        // No client needs a schema, since nothing here can be written. But the API server logs
        // errors unless it gets these two documents.
        ["", "openapi", "v2"] => {
            json!({"swagger": "2.0", "info": {"title": GROUP, "version": VERSION}, "paths": {}})
        }
        ["", "openapi", "v3"] => json!({"paths": {}}),
        _ => return None,
    })
}

fn group() -> Value {
    let version = json!({"groupVersion": GROUP_VERSION, "version": VERSION});
    json!({
        "kind": "APIGroup",
        "apiVersion": "v1",
        "name": GROUP,
        "versions": [version],
        "preferredVersion": version,
    })
}

fn api_resource(resource: Resource) -> Value {
    json!({
        "name": resource.name(),
        "singularName": "",
        "kind": resource.kind(),
        "namespaced": resource == Resource::Pods,
        // Without `watch` and `delete`, the garbage collector and the namespace controller leave
        // these resources alone.
        "verbs": ["get", "list"],
    })
}
