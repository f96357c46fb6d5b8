//! A run's result as kube-burner's local indexer writes it, for the dashboards and tools that read
//! that.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{
    history::Record,
    load::tracker::{Stage, Tracker},
    quantiles::{Quantiles, millis},
};

const QUANTILES: &str = "podLatencyQuantilesMeasurement";

/// The folder that holds a folder for each run.
pub struct Results(PathBuf);

impl Results {
    /// Open it before the run, so that a bad path doesn't cost a measurement.
    pub fn open(path: &Path) -> Result<Self> {
        fs::create_dir_all(path)
            .with_context(|| format!("can't make the results folder {}", path.display()))?;
        Ok(Self(path.into()))
    }

    /// Returns the run's folder.
    pub fn write(&self, record: &Record, tracker: &Tracker) -> Result<PathBuf> {
        let (folder, job) = (
            self.0.join(format!("collected-metrics-{}", record.uuid)),
            &record.workload,
        );
        let quantiles: Value = Stage::ALL
            .into_iter()
            .filter_map(|stage| quantiles(record, tracker, stage))
            .collect();
        let end = jiff::Timestamp::now();
        let summary = json!([{
            "metricName": "jobSummary", "uuid": record.uuid, "timestamp": record.timestamp, "endTimestamp": end,
            "elapsedTime": end.duration_since(record.timestamp).as_secs_f64().round(), "passed": record.passed,
            "jobConfig": {"name": job}, "version": concat!("plimsoll ", env!("CARGO_PKG_VERSION")),
        }]);
        let write = || {
            fs::create_dir(&folder)?;
            fs::write(
                folder.join(format!("{QUANTILES}-{job}.json")),
                format!("{quantiles:#}\n"),
            )?;
            fs::write(folder.join("jobSummary.json"), format!("{summary:#}\n"))
        };
        write().with_context(|| format!("can't write {}", folder.display()))?;
        Ok(folder)
    }
}

/// Its figures are whole milliseconds.
fn quantiles(record: &Record, tracker: &Tracker, stage: Stage) -> Option<Value> {
    let samples: Vec<_> = tracker.latencies(stage).collect();
    let Quantiles { p50, p95, p99, max } = Quantiles::of(samples.iter().copied())?;
    let (min, mean) = (
        millis(*samples.iter().min()?),
        millis(samples.iter().sum()) / samples.len() as f64,
    );
    let [p50, p95, p99, min, max, mean] =
        [p50, p95, p99, min, max, mean].map(|value| value.round() as u64);
    let name = ["PodScheduled", "ContainersStarted", "Ready"][stage as usize];
    Some(json!({
        "quantileName": name, "uuid": record.uuid, "timestamp": record.timestamp, "metricName": QUANTILES,
        "jobName": record.workload, "metadata": record.labels,
        "P99": p99, "P95": p95, "P50": p50, "min": min, "max": max, "avg": mean,
    }))
}
