//! What a failed test prints. Nothing here may panic, since a panic is already under way.

use serde_json::Value;

use super::{DEADLINE, ObjectExt, Sandbox, block_on};

const MAX_LOG_LINES: usize = 30;
const MAX_OBJECTS: usize = 40;

/// Describes an object on one line.
pub(super) fn one_line(object: &Value) -> String {
    if let Some(about) = object.get("involvedObject") {
        return format!(
            "{} {} x{}: {}",
            about["name"], object["reason"], object["count"], object["message"]
        );
    }
    let mut object = object.clone();
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.remove("managedFields");
    }
    format!("{}: {object}", object.name())
}

/// Prints the pods and events of a namespace, and the agent's log lines that name it.
pub(super) fn namespace(sandbox: &Sandbox, name: &str) {
    for kind in ["pods", "events"] {
        eprintln!("--- {kind} in {name}");
        collection(sandbox, &format!("/api/v1/namespaces/{name}/{kind}"));
    }
    let log = sandbox.try_log("node").unwrap_or_default();
    let lines = log.lines().filter(|line| line.contains(name)).collect();
    last_lines(&format!("the agent's log on {name}"), lines);
}

fn collection(sandbox: &Sandbox, path: &str) {
    let request = sandbox.api.client.get::<Value>(path);
    let list = match block_on(async { tokio::time::timeout(DEADLINE / 12, request).await }) {
        Ok(Ok(list)) => list,
        Ok(Err(error)) => return eprintln!("{error}"),
        Err(_) => return eprintln!("the API server doesn't answer"),
    };
    for item in list["items"].items().iter().take(MAX_OBJECTS) {
        match item.get("status") {
            Some(status) => eprintln!("{}: {status}", item.name()),
            None => eprintln!("{}", one_line(item)),
        }
    }
}

/// Prints the end of the agent's log.
pub(super) fn agent_log(sandbox: &Sandbox) {
    let log = sandbox.try_log("node").unwrap_or_default();
    last_lines("the end of the agent's log", log.lines().collect());
}

fn last_lines(title: &str, lines: Vec<&str>) {
    eprintln!("--- {title}");
    for line in &lines[lines.len().saturating_sub(MAX_LOG_LINES)..] {
        eprintln!("{line:.400}");
    }
}
