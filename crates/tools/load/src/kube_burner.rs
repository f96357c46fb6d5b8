//! Writes a run's result as kube-burner's local indexer would, for the dashboards and tools that
//! read that format.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::history::Record;
use crate::pod::Stage;
use crate::quantiles::{Quantiles, millis};
use crate::tracker::Tracker;

const QUANTILES_METRIC: &str = "podLatencyQuantilesMeasurement";

/// The folder that holds a folder for each run.
pub struct ResultsFolder(PathBuf);

impl ResultsFolder {
    /// Creates the folder if it doesn't exist.
    pub fn open(path: &Path) -> Result<Self> {
        fs::create_dir_all(path)
            .with_context(|| format!("can't make the results folder {}", path.display()))?;
        Ok(Self(path.into()))
    }

    /// Writes the run's documents, and returns their folder.
    pub fn write(&self, record: &Record, tracker: &Tracker) -> Result<PathBuf> {
        let folder = self.0.join(format!("collected-metrics-{}", record.uuid));
        let quantiles_file = format!("{QUANTILES_METRIC}-{}.json", record.workload);
        let quantiles: Value = Stage::ALL
            .into_iter()
            .filter_map(|stage| quantiles(record, tracker, stage))
            .collect();
        let summary = job_summary(record);
        let write = || {
            fs::create_dir(&folder)?;
            fs::write(folder.join(quantiles_file), format!("{quantiles:#}\n"))?;
            fs::write(folder.join("jobSummary.json"), format!("{summary:#}\n"))
        };
        write().with_context(|| format!("can't write {}", folder.display()))?;
        Ok(folder)
    }
}

fn job_summary(record: &Record) -> Value {
    let end = jiff::Timestamp::now();
    json!([{
        "metricName": "jobSummary",
        "uuid": record.uuid,
        "timestamp": record.timestamp,
        "endTimestamp": end,
        "elapsedTime": end.duration_since(record.timestamp).as_secs_f64().round(),
        "passed": record.passed,
        "jobConfig": {"name": record.workload},
        "version": concat!("plimsoll ", env!("CARGO_PKG_VERSION")),
    }])
}

/// The document for one stage, in whole milliseconds, or `None` if no pod reached the stage.
fn quantiles(record: &Record, tracker: &Tracker, stage: Stage) -> Option<Value> {
    let samples: Vec<_> = tracker.latencies(stage).collect();
    let Quantiles { p50, p95, p99, max } = Quantiles::of(samples.iter().copied())?;
    let min = millis(*samples.iter().min()?);
    let mean = millis(samples.iter().sum()) / samples.len() as f64;
    let name = match stage {
        Stage::Scheduled => "PodScheduled",
        Stage::Started => "ContainersStarted",
        Stage::Ready => "Ready",
    };
    let whole = |millis: f64| millis.round() as u64;
    Some(json!({
        "quantileName": name,
        "uuid": record.uuid,
        "timestamp": record.timestamp,
        "metricName": QUANTILES_METRIC,
        "jobName": record.workload,
        "metadata": record.labels,
        "P99": whole(p99),
        "P95": whole(p95),
        "P50": whole(p50),
        "min": whole(min),
        "max": whole(max),
        "avg": whole(mean),
    }))
}
