//! kube-burner's documents, of which many make one run of one job.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Collector, Error, Place, collector::Key, flat::Flat, quote};
use crate::Run;

const QUANTILES: [&str; 5] = ["P50", "P95", "P99", "max", "avg"];
/// The names that kube-burner has for each pod's latencies, and that Orion's users have for their
/// quantiles.
const POD_STAGES: [(&str, &str); 6] = [
    ("PodScheduled", "schedulingLatency"),
    ("Initialized", "initializedLatency"),
    ("PodReadyToStartContainers", "readyToStartContainersLatency"),
    ("ContainersStarted", "containersStartedLatency"),
    ("ContainersReady", "containersReadyLatency"),
    ("Ready", "podReadyLatency"),
];

/// The files with a document for each pod are large, and their quantiles are in another.
pub fn is_wanted(file: &str) -> bool {
    file.ends_with(".json")
        && (!file.contains("LatencyMeasurement") || file.ends_with("-summary.json"))
}

/// By job and UUID.
#[derive(Default)]
pub struct Runs(BTreeMap<(String, String), Partial>);

struct Partial {
    place: Place,
    timestamp: Option<Timestamp>,
    fields: BTreeMap<String, String>,
    /// The sum and the count.
    metrics: BTreeMap<String, (f64, u32)>,
}

impl Runs {
    pub fn add(&mut self, place: &Place, document: &Flat) -> Result<(), Error> {
        let metrics = metrics(document);
        if metrics.is_empty() {
            return Ok(());
        }
        let uuid = document
            .text("uuid")
            .ok_or_else(|| place.error("this kube-burner document has no uuid"))?;
        let job = document
            .text("jobName")
            .or(document.text("jobConfig.name"))
            .unwrap_or("kube-burner");
        let parse = |text: &str| {
            text.parse()
                .map_err(|_| place.error(format!("{} isn't a timestamp", quote(text))))
        };
        let timestamp = document.text("timestamp").map(parse).transpose()?;
        let fresh = || Partial {
            place: place.clone(),
            timestamp,
            fields: BTreeMap::new(),
            metrics: BTreeMap::new(),
        };
        let run = self
            .0
            .entry((job.into(), uuid.into()))
            .or_insert_with(fresh);
        run.timestamp = run.timestamp.into_iter().chain(timestamp).min();
        for (path, leaf) in document.entries() {
            run.fields.extend(
                path.strip_prefix("metadata.")
                    .map(|name| (name.into(), leaf.text().into())),
            );
        }
        for (name, value) in metrics {
            let (sum, count) = run.metrics.entry(name).or_default();
            (*sum, *count) = (*sum + value, *count + 1);
        }
        Ok(())
    }

    pub fn finish(self, collector: &mut Collector) -> Result<(), Error> {
        for (
            (name, uuid),
            Partial {
                place,
                timestamp,
                fields,
                metrics,
            },
        ) in self.0
        {
            let run = Run {
                uuid,
                timestamp,
                fields: fields.into_iter().collect(),
            };
            let means = metrics
                .iter()
                .map(|(name, (sum, count))| (&**name, sum / f64::from(*count)));
            collector.add(
                Key {
                    name,
                    parameters: String::new(),
                },
                place,
                run,
                means,
            )?;
        }
        Ok(())
    }
}

fn metrics(document: &Flat) -> Vec<(String, f64)> {
    let kind = document.text("metricName").unwrap_or_default();
    let one = |name: String, path| document.number(path).map(|value| (name, value));
    match (
        kind.strip_suffix("QuantilesMeasurement"),
        document.text("quantileName"),
    ) {
        (Some(family), Some(stage)) => {
            let known = POD_STAGES
                .iter()
                .find(|(each, _)| family == "podLatency" && *each == stage);
            let name =
                known.map_or_else(|| format!("{family}_{stage}"), |(_, name)| (*name).into());
            QUANTILES
                .into_iter()
                .filter_map(|quantile| one(format!("{name}_{quantile}"), quantile))
                .collect()
        }
        _ if kind == "jobSummary" => one("elapsedTime".into(), "elapsedTime")
            .into_iter()
            .collect(),
        // A sample from Prometheus.
        _ => one(format!("{kind}_avg"), "value").into_iter().collect(),
    }
}
