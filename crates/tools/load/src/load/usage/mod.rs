//! The CPU and memory of each part of the cluster over a run, from its metrics before and after.

mod direct;
mod sample;
mod sources;

use std::{collections::BTreeMap, fmt, time::Instant};

use futures::{StreamExt, future::join_all, stream};
use plimsoll_api::Client;
use sample::Sample;
use sources::Source;

use super::REQUESTS_IN_FLIGHT;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Part {
    Apiserver,
    Etcd,
    Scheduler,
    Controllers,
    Node,
}

impl Part {
    const ALL: [Self; 5] = [
        Self::Apiserver,
        Self::Etcd,
        Self::Scheduler,
        Self::Controllers,
        Self::Node,
    ];

    fn name(self) -> &'static str {
        ["apiserver", "etcd", "scheduler", "controllers", "node"][self as usize]
    }
}

/// The readings at a run's start: for each part its instances, or why it has none.
pub struct Meter {
    parts: Vec<Result<Started, String>>,
    start: Instant,
}

struct Started {
    /// Those that answered.
    instances: Vec<(Source, Sample)>,
    asked: usize,
}

#[derive(Debug, PartialEq)]
struct Used {
    millicores: f64,
    memory_mib: f64,
    answered: usize,
    asked: usize,
}

pub struct Usage {
    parts: Vec<(Part, Result<Used, String>)>,
    seconds: f64,
}

impl Meter {
    /// `urls` are where the user says that parts serve their metrics.
    pub async fn start(
        client: &Client,
        kubeconfig: Option<&std::path::Path>,
        urls: &[(Part, String)],
    ) -> Self {
        let finder = sources::Finder::new(client, kubeconfig, urls).await;
        let start = async |part| {
            let mut causes = Vec::new();
            for way in finder.ways(part).await {
                match first_readings(way).await {
                    Ok(started) => return Ok(started),
                    Err(cause) => causes.push(cause),
                }
            }
            Err(causes.join("; "))
        };
        Self {
            parts: join_all(Part::ALL.map(start)).await,
            start: Instant::now(),
        }
    }

    pub async fn stop(self) -> Usage {
        let seconds = self.start.elapsed().as_secs_f64();
        let stop = async |(part, started): (Part, Result<Started, String>)| {
            let Started { instances, asked } = match started {
                Ok(started) => started,
                Err(cause) => return (part, Err(cause)),
            };
            let read =
                async |(source, before): &(Source, Sample)| source.read().await?.since(before);
            let readings = stream::iter(&instances)
                .map(read)
                .buffered(REQUESTS_IN_FLIGHT)
                .collect()
                .await;
            (part, combine(part, readings, asked))
        };
        Usage {
            parts: join_all(Part::ALL.into_iter().zip(self.parts).map(stop)).await,
            seconds,
        }
    }
}

async fn first_readings(sources: Result<Vec<Source>, String>) -> Result<Started, String> {
    let read = async |source: Source| source.read().await.map(|sample| (source, sample));
    let readings: Vec<_> = stream::iter(sources?)
        .map(read)
        .buffered(REQUESTS_IN_FLIGHT)
        .collect()
        .await;
    Ok(Started {
        asked: readings.len(),
        instances: any_of(readings)?,
    })
}

/// The successes, or the first failure if there are none.
fn any_of<T>(results: Vec<Result<T, String>>) -> Result<Vec<T>, String> {
    let cause = results
        .iter()
        .find_map(|result| result.as_ref().err())
        .cloned();
    let good: Vec<_> = results.into_iter().flatten().collect();
    if good.is_empty() {
        Err(cause.unwrap_or_else(|| "it has no instance".into()))
    } else {
        Ok(good)
    }
}

/// The mean of the nodes. Of other parts the greatest, since only their leader works.
fn combine(
    part: Part,
    readings: Vec<Result<[f64; 2], String>>,
    asked: usize,
) -> Result<Used, String> {
    let readings = any_of(readings)?;
    let [millicores, memory_mib] = [0, 1].map(|figure| {
        let all = readings.iter().map(|reading| reading[figure]);
        if part == Part::Node {
            all.sum::<f64>() / readings.len() as f64
        } else {
            all.fold(0.0, f64::max)
        }
    });
    Ok(Used {
        millicores,
        memory_mib,
        answered: readings.len(),
        asked,
    })
}

impl Usage {
    pub fn metrics(&self) -> impl Iterator<Item = (String, f64)> {
        let measured = self
            .parts
            .iter()
            .filter_map(|(part, used)| Some((part.name(), used.as_ref().ok()?)));
        measured.flat_map(|(part, used)| {
            let figures = [
                ("cpu_seconds", self.cpu_seconds(used)),
                ("cpu_millicores", used.millicores),
                ("memory_mib", used.memory_mib),
            ];
            figures
                .map(|(name, value)| (format!("{part}_{name}"), (value * 1000.0).round() / 1000.0))
        })
    }

    /// The parts that have no figures, and why.
    pub fn unmeasured(&self) -> BTreeMap<String, String> {
        self.parts
            .iter()
            .filter_map(|(part, used)| Some((part.name().into(), used.as_ref().err()?.clone())))
            .collect()
    }

    fn cpu_seconds(&self, used: &Used) -> f64 {
        used.millicores / 1000.0 * self.seconds
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            out,
            "{:<16}{:>10}{:>12}{:>12}",
            "part", "CPU s", "millicores", "memory MiB"
        )?;
        for (part, used) in &self.parts {
            write!(out, "{:<16}", part.name())?;
            match used {
                Ok(
                    used @ Used {
                        millicores,
                        memory_mib,
                        answered,
                        asked,
                    },
                ) => {
                    write!(
                        out,
                        "{:>10.2}{millicores:>12.1}{memory_mib:>12.1}",
                        self.cpu_seconds(used)
                    )?;
                    let how = if *part == Part::Node {
                        "mean"
                    } else {
                        "greatest"
                    };
                    match asked - answered {
                        0 if *asked == 1 => writeln!(out)?,
                        0 => writeln!(out, "  {how} of {asked}")?,
                        silent => {
                            writeln!(out, "  {how} of {answered}; {silent} more gave no figures")?
                        }
                    }
                }
                Err(cause) => writeln!(out, "not measured: {cause}")?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instances_that_gave_no_figures_are_told() {
        let readings = || {
            vec![
                Ok([10.0, 40.0]),
                Err("refused".to_owned()),
                Ok([30.0, 20.0]),
            ]
        };
        let parts = [
            (Part::Node, readings()),
            (Part::Scheduler, readings()),
            (Part::Etcd, readings()[1..2].to_vec()),
        ];
        let usage = Usage {
            parts: parts
                .map(|(part, all)| (part, combine(part, all, 3)))
                .into(),
            seconds: 2.0,
        };
        let metrics: BTreeMap<_, _> = usage.metrics().collect();
        let figures = [
            "node_cpu_seconds",
            "node_memory_mib",
            "scheduler_cpu_millicores",
        ]
        .map(|name| metrics[name]);
        assert_eq!((figures, metrics.len()), ([0.04, 30.0, 30.0], 6));
        assert_eq!(
            usage.unmeasured(),
            [("etcd".into(), "refused".into())].into()
        );
        assert!(
            usage
                .to_string()
                .contains("mean of 2; 1 more gave no figures"),
            "{usage}"
        );
    }
}
