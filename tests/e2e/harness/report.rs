//! What a failed test prints.

use serde_json::Value;

use super::{DEADLINE, Sandbox, Status, block_on};

const LOG_LINES: usize = 30;
const OBJECTS: usize = 40;

/// An object on one line.
pub(super) fn brief(object: &Value) -> String {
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

/// The pods and events of a namespace, and what the agent said of it. It never panics, since a
/// panic is under way.
pub(super) fn namespace(sandbox: &Sandbox, name: &str) {
    for kind in ["pods", "events"] {
        eprintln!("--- {kind} in {name}");
        let path = format!("/api/v1/namespaces/{name}/{kind}");
        match block_on(async {
            tokio::time::timeout(DEADLINE / 12, sandbox.api.client.get::<Value>(&path)).await
        }) {
            Ok(Ok(list)) => {
                list["items"].items().iter().take(OBJECTS).for_each(|item| {
                    match item.get("status") {
                        Some(status) => eprintln!("{}: {status}", item.name()),
                        None => eprintln!("{}", brief(item)),
                    }
                })
            }
            Ok(Err(error)) => eprintln!("{error}"),
            Err(_) => eprintln!("the API server doesn't answer"),
        }
    }
    let log = sandbox.log("node");
    tail(
        &format!("the agent's log on {name}"),
        log.lines().filter(|line| line.contains(name)).collect(),
    );
}

pub(super) fn agent_log(sandbox: &Sandbox) {
    tail(
        "the end of the agent's log",
        sandbox.log("node").lines().collect(),
    );
}

fn tail(title: &str, lines: Vec<&str>) {
    eprintln!("--- {title}");
    lines[lines.len().saturating_sub(LOG_LINES)..]
        .iter()
        .for_each(|line| eprintln!("{line:.400}"));
}
