//! Reads Kubernetes objects that are plain JSON. A field that is absent reads as null, false or
//! empty.

use jiff::Timestamp;
use serde_json::Value;

/// Short ways to read an object, or one of its fields.
pub trait ObjectExt {
    /// This value as a string.
    fn text(&self) -> &str;
    /// This value as a timestamp. Anything else fails the test.
    #[track_caller]
    fn time(&self) -> Timestamp;
    /// This value as an array.
    fn items(&self) -> &[Value];
    fn name(&self) -> &str;
    fn uid(&self) -> &str;
    fn phase(&self) -> &str;
    fn condition(&self, kind: &str) -> &Value;
    /// Whether the condition is `True`.
    fn is(&self, kind: &str) -> bool;
    /// The status of a pod's container, be it a regular, init or ephemeral one.
    fn container(&self, name: &str) -> &Value;
    /// The container's ID as the runtime knows it, without the scheme.
    fn container_id(&self, name: &str) -> &str;
    fn restarts(&self, name: &str) -> u64;
    fn is_running(&self, name: &str) -> bool;
    /// The reason why the container waits.
    fn waiting(&self, name: &str) -> &str;
}

impl ObjectExt for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn time(&self) -> Timestamp {
        match self.text().parse() {
            Ok(time) => time,
            Err(error) => panic!("{self}: {error}"),
        }
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    fn uid(&self) -> &str {
        self["metadata"]["uid"].text()
    }

    fn phase(&self) -> &str {
        self["status"]["phase"].text()
    }

    fn condition(&self, kind: &str) -> &Value {
        self["status"]["conditions"]
            .items()
            .iter()
            .find(|condition| condition["type"] == kind)
            .unwrap_or(&Value::Null)
    }

    fn is(&self, kind: &str) -> bool {
        self.condition(kind)["status"] == "True"
    }

    fn container(&self, name: &str) -> &Value {
        [
            "containerStatuses",
            "initContainerStatuses",
            "ephemeralContainerStatuses",
        ]
        .iter()
        .flat_map(|list| self["status"][list].items())
        .find(|status| status["name"] == name)
        .unwrap_or(&Value::Null)
    }

    fn container_id(&self, name: &str) -> &str {
        self.container(name)["containerID"]
            .text()
            .split_once("://")
            .map_or("", |(_, id)| id)
    }

    fn restarts(&self, name: &str) -> u64 {
        self.container(name)["restartCount"]
            .as_u64()
            .unwrap_or_default()
    }

    fn is_running(&self, name: &str) -> bool {
        self.container(name)["state"]["running"].is_object()
    }

    fn waiting(&self, name: &str) -> &str {
        self.container(name)["state"]["waiting"]["reason"].text()
    }
}
