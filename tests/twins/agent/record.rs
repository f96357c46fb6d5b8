//! All that has been seen of each play on one node.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Mutex;
use std::time::Instant;

use plimsoll_harness::{ObjectExt, Value};

use crate::case::name_of;
use crate::names;

/// After this many events about one pod, both agents drop nearly all further ones.
const EVENT_BURST: u64 = 25;

/// What one agent did with the pod of one play.
#[derive(Clone, Default)]
pub struct Record {
    /// The pod's latest version, which is its last one once it is gone.
    pub pod: Value,
    pub is_gone: bool,
    /// By container and by reason, the last status in which the container waited for that reason.
    pub waits: BTreeMap<String, BTreeMap<String, Value>>,
    /// The containers that have kept failing. How often they have by now depends on the time.
    pub looping: BTreeSet<String>,
    /// The agent's Warning events, each as `REASON FIELD_PATH: MESSAGE`.
    pub warnings: BTreeSet<String>,
    /// How often each of those events has happened, by the event's name.
    warning_counts: HashMap<String, u64>,
    /// Whether the agent has begun to combine or to drop the pod's warnings, as too many.
    pub may_lack_warnings: bool,
    /// The calls about each sandbox and each run of a container, by a name such as `main#0`.
    pub runs: BTreeMap<String, Value>,
    /// Those names, by the runtime's ID.
    pub names: HashMap<String, String>,
    /// The same names, in the order in which they were first created, and first stopped.
    pub starts: Vec<String>,
    pub stops: Vec<String>,
    /// The calls and requests that repeat with time: pulls and probes.
    pub repeated: BTreeSet<String>,
    pub calls_under_way: usize,
    /// When something new was last seen.
    pub changed_at: Option<Instant>,
}

impl Record {
    pub fn touch(&mut self) {
        self.changed_at = Some(Instant::now());
    }

    pub fn add_repeated(&mut self, text: String) {
        if self.repeated.insert(text) {
            self.touch();
        }
    }

    pub fn set_pod(&mut self, pod: Value, is_gone: bool) {
        let is_ending = !pod["metadata"]["deletionTimestamp"].is_null() || has_ended(&pod);
        for status in container_statuses(&pod) {
            let name = name_of(status).to_owned();
            if let Some(reason) = status["state"]["waiting"]["reason"].as_str() {
                let waits = self.waits.entry(name.clone()).or_default();
                waits.insert(reason.into(), status.clone());
            }
            let is_starting =
                ["ContainerCreating", "PodInitializing"].contains(&pod.waiting(&name));
            let is_down = status["state"]["running"].is_null() && !is_starting;
            let exit = &status["state"]["terminated"]["exitCode"];
            let is_done =
                *exit == 0 && pod["spec"]["restartPolicy"] != "Always" && !is_sidecar(&pod, &name);
            let has_initialised = status["ready"] == true;
            let restarts = status["restartCount"].as_u64().unwrap_or(0);
            if restarts >= 2 && is_down && !(is_ending || is_done || has_initialised) {
                self.looping.insert(name);
            }
        }
        self.pod = pod;
        self.is_gone = is_gone;
        self.touch();
    }

    pub fn add_warning(&mut self, event: &Value) {
        let message = event["message"].text();
        let count = event["count"].as_u64().unwrap_or(1);
        self.warning_counts.insert(event.name().into(), count);
        let is_combined = message.starts_with("(combined from similar events)");
        self.may_lack_warnings |=
            is_combined || self.warning_counts.values().sum::<u64>() >= EVENT_BURST;
        if is_combined {
            return;
        }
        let field = event["involvedObject"]["fieldPath"].text();
        let text = format!("{} {field}: {message}", event["reason"].text());
        if self.warnings.insert(names::without_ids(&text)) {
            self.touch();
        }
    }
}

pub fn has_ended(pod: &Value) -> bool {
    matches!(pod.phase(), "Succeeded" | "Failed")
}

pub fn is_sidecar(pod: &Value, name: &str) -> bool {
    let mut init = pod["spec"]["initContainers"].items().iter();
    init.any(|own| name_of(own) == name && own["restartPolicy"] == "Always")
}

pub const STATUS_LISTS: [&str; 3] = [
    "initContainerStatuses",
    "containerStatuses",
    "ephemeralContainerStatuses",
];

pub fn container_statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    STATUS_LISTS
        .iter()
        .flat_map(|list| pod["status"][list].items())
}

/// The records of the plays that are under way.
#[derive(Default)]
pub struct Records(Mutex<HashMap<String, Record>>);

impl Records {
    pub fn open(&self, play: &str) {
        self.0
            .lock()
            .unwrap()
            .insert(play.into(), Record::default());
    }

    pub fn close(&self, play: &str) {
        self.0.lock().unwrap().remove(play);
    }

    /// Reads or changes a record. Returns `None` if the play is over.
    pub fn with<T>(&self, play: &str, action: impl FnOnce(&mut Record) -> T) -> Option<T> {
        self.0.lock().unwrap().get_mut(play).map(action)
    }

    /// The play that a sandbox or a container belongs to, and its name there.
    pub fn owner(&self, id: &str) -> Option<(String, String)> {
        let records = self.0.lock().unwrap();
        let mut records = records.iter();
        records.find_map(|(play, record)| Some((play.clone(), record.names.get(id)?.clone())))
    }
}
