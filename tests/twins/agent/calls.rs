//! Enters the calls to the runtime in the record of the play that they are for.

use std::sync::Arc;

use plimsoll_harness::{ObjectExt, Value, json};

use crate::names;
use crate::record::{Record, Records};

/// A container can't have this name.
pub const SANDBOX: &str = "Sandbox";

/// A call that is under way.
pub struct Call {
    records: Arc<Records>,
    play: String,
    /// The sandbox or the run that it is about, such as `main#0`.
    run: String,
    method: String,
    request: Value,
}

impl Call {
    /// Removals aren't recorded: see [`plimsoll_twins::intended::agent::DEAD_CONTAINERS`].
    pub fn is_recorded(method: &str) -> bool {
        matches!(
            method,
            "RunPodSandbox"
                | "StopPodSandbox"
                | "PullImage"
                | "CreateContainer"
                | "StartContainer"
                | "StopContainer"
                | "UpdateContainerResources"
                | "ExecSync"
        )
    }

    /// Returns `None` if the call is for no play that is under way.
    pub fn begin(records: Arc<Records>, method: &str, mut request: Value) -> Option<Self> {
        let namespace = |sandbox: &Value| sandbox["metadata"]["namespace"].text().to_owned();
        let attempt = request["config"]["metadata"]["attempt"]
            .as_u64()
            .unwrap_or(0);
        let (play, run) = match method {
            "RunPodSandbox" => (
                namespace(&request["config"]),
                format!("{SANDBOX}#{attempt}"),
            ),
            "CreateContainer" => {
                let name = request["config"].name();
                (
                    namespace(&request["sandbox_config"]),
                    format!("{name}#{attempt}"),
                )
            }
            "PullImage" => (namespace(&request["sandbox_config"]), String::new()),
            _ => records.owner(request.as_object_mut()?.remove("id")?.text())?,
        };
        let method = method.into();
        let call = Self {
            records,
            play,
            run,
            method,
            request,
        };
        call.update(|record| call.enter(record));
        Some(call)
    }

    fn update(&self, action: impl FnOnce(&mut Record)) {
        self.records.with(&self.play, action);
    }

    /// A hook has no timeout.
    fn is_probe(&self) -> bool {
        self.method == "ExecSync" && !self.request["timeout"].is_null()
    }

    fn enter(&self, record: &mut Record) {
        let Self { run, request, .. } = self;
        if self.is_probe() {
            let (name, _) = run.split_once('#').unwrap_or_default();
            return record.add_repeated(format!("Probe {name} {request}"));
        }
        record.calls_under_way += 1;
        let add_once = |list: &mut Vec<String>| {
            if !list.contains(run) {
                list.push(run.clone());
            }
        };
        match self.method.as_str() {
            "PullImage" => {
                let image = &request["image"]["image"];
                record.add_repeated(format!("Pull {image} as {}", request["auth"]));
                self.set(
                    record,
                    &format!("Pull {image}"),
                    "image",
                    request["image"].clone(),
                );
            }
            "RunPodSandbox" | "CreateContainer" => {
                add_once(&mut record.starts);
                self.set(record, run, "request", request.clone());
            }
            "ExecSync" => {
                let calls = record.runs.get(run).unwrap_or_default();
                let hooks = [calls["hooks"].items(), &[request["cmd"].clone()]].concat();
                self.set(record, run, "hooks", hooks.into());
            }
            "StopContainer" => {
                add_once(&mut record.stops);
                self.set(record, run, "StopContainer", request.clone());
            }
            method => self.set(record, run, method, request.clone()),
        }
    }

    fn set(&self, record: &mut Record, run: &str, key: &str, value: Value) {
        let place = &mut record.runs.entry(run.into()).or_default()[key];
        if *place != value {
            *place = value;
            record.touch();
        }
    }

    fn is_creation(&self) -> bool {
        matches!(self.method.as_str(), "RunPodSandbox" | "CreateContainer")
    }

    pub fn succeed(self, response: &Value) {
        if self.is_creation() {
            self.update(|record| {
                record
                    .names
                    .insert(response["id"].text().into(), self.run.clone());
                self.set(record, &self.run, "error", Value::Null);
                record.touch();
            });
        }
    }

    pub fn fail(self, message: &str) {
        if self.is_creation() {
            let message = json!(names::without_ids(message));
            self.update(|record| self.set(record, &self.run, "error", message));
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if !self.is_probe() {
            self.update(|record| record.calls_under_way -= 1);
        }
    }
}
