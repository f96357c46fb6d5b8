//! Reads kube-burner's documents. Many of them, in several files, make one run of one job.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::flat::FlatObject;
use crate::read::collector::{Collector, TableKey};
use crate::read::error::{Error, Position, Problem, quote};
use crate::table::Run;

const QUANTILES: [&str; 5] = ["P50", "P95", "P99", "max", "avg"];
/// Each `quantileName` of pod latencies, and the name under which Orion's users know that metric.
const POD_STAGES: [(&str, &str); 6] = [
    ("PodScheduled", "schedulingLatency"),
    ("Initialized", "initializedLatency"),
    ("PodReadyToStartContainers", "readyToStartContainersLatency"),
    ("ContainersStarted", "containersStartedLatency"),
    ("ContainersReady", "containersReadyLatency"),
    ("Ready", "podReadyLatency"),
];

/// Whether to read a file of this name in a results folder. The files with a document for each pod
/// are skipped: they are large, and their quantiles are in another file.
pub fn is_wanted(file: &str) -> bool {
    file.ends_with(".json")
        && (!file.contains("LatencyMeasurement") || file.ends_with("-summary.json"))
}

/// Whether an object is one of kube-burner's documents.
pub fn is_document(object: &FlatObject) -> bool {
    object.text("metricName").is_some()
}

/// The runs that the documents so far belong to.
#[derive(Default)]
pub struct Runs(BTreeMap<RunKey, PartialRun>);

#[derive(Eq, Ord, PartialEq, PartialOrd)]
struct RunKey {
    job: String,
    uuid: String,
}

struct PartialRun {
    /// Where its first document is.
    position: Position,
    /// The earliest time of its documents.
    timestamp: Option<Timestamp>,
    fields: BTreeMap<String, String>,
    metrics: BTreeMap<String, Mean>,
}

#[derive(Default)]
struct Mean {
    sum: f64,
    count: u32,
}

impl Runs {
    pub fn add(&mut self, position: &Position, document: &FlatObject) -> Result<(), Error> {
        let metrics = metrics(document);
        if metrics.is_empty() {
            return Ok(());
        }
        let uuid = document
            .text("uuid")
            .ok_or_else(|| position.error(Problem::NoUuid))?;
        let job = document.text("jobName").or(document.text("jobConfig.name"));
        let key = RunKey {
            job: job.unwrap_or("kube-burner").into(),
            uuid: uuid.into(),
        };
        let run = self.0.entry(key).or_insert_with(|| PartialRun {
            position: position.clone(),
            timestamp: None,
            fields: BTreeMap::new(),
            metrics: BTreeMap::new(),
        });
        if let Some(text) = document.text("timestamp") {
            let Ok(time) = text.parse() else {
                return Err(position.error(Problem::NotATimestamp(quote(text))));
            };
            run.timestamp = Some(run.timestamp.map_or(time, |earlier| earlier.min(time)));
        }
        for (path, value) in document.entries() {
            if let Some(name) = path.strip_prefix("metadata.") {
                run.fields.insert(name.into(), value.text().into());
            }
        }
        for (name, value) in metrics {
            let mean = run.metrics.entry(name).or_default();
            mean.sum += value;
            mean.count += 1;
        }
        Ok(())
    }

    /// Hands the runs to `collector`, once all files are read.
    pub fn finish(self, collector: &mut Collector) -> Result<(), Error> {
        for (RunKey { job, uuid }, partial) in self.0 {
            let key = TableKey {
                name: job,
                parameters: String::new(),
            };
            let run = Run {
                uuid,
                timestamp: partial.timestamp,
                fields: partial.fields.into_iter().collect(),
            };
            let metrics = partial.metrics.iter();
            let means = metrics.map(|(name, mean)| (&**name, mean.sum / f64::from(mean.count)));
            collector.add(key, partial.position, run, means)?;
        }
        Ok(())
    }
}

/// The names and values of the metrics in one document.
fn metrics(document: &FlatObject) -> Vec<(String, f64)> {
    let kind = document.text("metricName").unwrap_or_default();
    let metric = |name: String, path| Some((name, document.number(path)?));
    if let Some(family) = kind.strip_suffix("QuantilesMeasurement")
        && let Some(stage) = document.text("quantileName")
    {
        let prefix = match POD_STAGES.iter().find(|(name, _)| *name == stage) {
            Some((_, name)) if family == "podLatency" => (*name).to_owned(),
            _ => format!("{family}_{stage}"),
        };
        let quantile = |name| metric(format!("{prefix}_{name}"), name);
        return QUANTILES.into_iter().filter_map(quantile).collect();
    }
    Vec::from_iter(match kind {
        "jobSummary" => metric("elapsedTime".into(), "elapsedTime"),
        // Any other document is one sample of a Prometheus query.
        _ => metric(format!("{kind}_avg"), "value"),
    })
}
