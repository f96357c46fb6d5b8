//! The figures that the bench reports, their targets, and their table.

use std::collections::BTreeMap;

use Target::{AtLeast, AtMost, Under};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Row {
    Median,
    Slowest,
    Burst,
    BurstCpu,
    RestCpu,
    RestCpuWithRuntime,
    RestCpuWithShims,
    Memory,
    AnonymousMemory,
    ScrapedCpu,
    ScrapedMemory,
    OverFloor,
    FirstPod,
    SchedulerCpu,
    PeakMemory,
    BindRate,
    LogLines,
    ApiServerCpu,
    EtcdCpu,
    ClientCpu,
    Events,
    LastEvent,
    LeastPods,
    MostPods,
    ControllersCpu,
    ControllersMemory,
    AllAvailable,
    ApiServerTotal,
    AllEvents,
}

pub type Figures = BTreeMap<Row, f64>;

#[derive(Clone, Copy)]
enum Target {
    /// Of the ratio of ours to upstream's.
    AtMost(f64),
    AtLeast(f64),
    /// Of our own figure.
    Under(f64),
}

impl Target {
    fn verdict(self, figure: Option<f64>, ratio: Option<f64>) -> String {
        let (target, met) = match self {
            AtMost(limit) => (format!("{limit:.2}"), ratio.map(|ratio| ratio <= limit)),
            AtLeast(limit) => (
                format!("at least {limit:.2}"),
                ratio.map(|ratio| ratio >= limit),
            ),
            Under(limit) => (
                format!("ours under {limit}"),
                figure.map(|figure| figure < limit),
            ),
        };
        target + met.map_or("", |met| if met { ", met" } else { ", MISSED" })
    }
}

/// Each row's title, where `#` is the size of the burst, its unit, which a count lacks, and its
/// target.
const ROWS: [(Row, &str, &str, Option<Target>); 29] = [
    (
        Row::Median,
        "Create to Ready, one at a time, median",
        "ms",
        Some(AtMost(0.24)),
    ),
    (Row::Slowest, "The slowest of those", "ms", None),
    (
        Row::Burst,
        "# pods at once, until all are Ready",
        "s",
        Some(AtMost(0.60)),
    ),
    (
        Row::BurstCpu,
        "The agent's CPU for those #",
        "s",
        Some(AtMost(0.20)),
    ),
    (
        Row::RestCpu,
        "The agent's CPU at rest",
        "millicores",
        Some(AtMost(0.02)),
    ),
    (
        Row::RestCpuWithRuntime,
        "The agent's and the runtime's CPU at rest",
        "millicores",
        Some(AtMost(0.12)),
    ),
    (
        Row::RestCpuWithShims,
        "The same, with the runtime's shims",
        "millicores",
        None,
    ),
    (Row::Memory, "Resident memory", "MiB", Some(AtMost(0.16))),
    (
        Row::AnonymousMemory,
        "Of that, anonymous memory",
        "MiB",
        None,
    ),
    (
        Row::ScrapedCpu,
        "The agent's CPU while scraped every 15 s",
        "millicores",
        Some(AtMost(0.10)),
    ),
    (
        Row::ScrapedMemory,
        "Resident memory after that",
        "MiB",
        None,
    ),
    (
        Row::OverFloor,
        "Create to Ready, against the runtime alone",
        "ms",
        Some(AtMost(1.15)),
    ),
    (
        Row::FirstPod,
        "From the command to a first Ready pod, median",
        "s",
        Some(AtMost(0.60)),
    ),
    (
        Row::SchedulerCpu,
        "The scheduler's CPU per bound pod",
        "µs",
        Some(AtMost(0.15)),
    ),
    (
        Row::PeakMemory,
        "Peak resident memory",
        "MiB",
        Some(AtMost(0.12)),
    ),
    (
        Row::BindRate,
        "Pods bound",
        "per second",
        Some(AtLeast(1.3)),
    ),
    (
        Row::LogLines,
        "Log lines for the whole run",
        "",
        Some(Under(100.0)),
    ),
    (
        Row::ApiServerCpu,
        "The API server's CPU per pod",
        "µs",
        None,
    ),
    (Row::EtcdCpu, "etcd's CPU per pod", "µs", None),
    (
        Row::ClientCpu,
        "The measuring client's CPU per pod",
        "µs",
        None,
    ),
    (Row::Events, "Scheduled events written", "", None),
    (
        Row::LastEvent,
        "Until all are bound and the last event is written",
        "s",
        None,
    ),
    (Row::LeastPods, "The least pods on a node", "", None),
    (Row::MostPods, "The most pods on a node", "", None),
    (
        Row::ControllersCpu,
        "The controllers' CPU",
        "s",
        Some(AtMost(0.25)),
    ),
    (
        Row::ControllersMemory,
        "Peak resident memory",
        "MiB",
        Some(AtMost(0.25)),
    ),
    (
        Row::AllAvailable,
        "Until all are available",
        "s",
        Some(AtMost(1.0)),
    ),
    (Row::ApiServerTotal, "The API server's CPU", "s", None),
    (
        Row::AllEvents,
        "Events written, with the scheduler's",
        "",
        None,
    ),
];

/// One side-by-side measurement. A side that wasn't measured is empty.
#[derive(Default)]
pub struct Comparison {
    pub ours: Figures,
    pub upstream: Figures,
}

pub struct Table<'a> {
    pub burst: u16,
    /// The heads of the two columns of figures.
    pub subjects: [&'a str; 2],
    pub figures: &'a Figures,
    pub upstream: &'a Figures,
    pub targets: bool,
}

impl Table<'_> {
    /// As Markdown that also lines up in a terminal. It has the rows of `figures`, or without
    /// those, upstream's.
    pub fn render(&self) -> String {
        let shown = if self.figures.is_empty() {
            self.upstream
        } else {
            self.figures
        };
        let mut lines = vec![
            [
                "Figure",
                self.subjects[0],
                self.subjects[1],
                "Ratio",
                "Target",
            ]
            .map(String::from),
        ];
        for (row, title, unit, target) in
            ROWS.into_iter().filter(|(row, ..)| shown.contains_key(row))
        {
            let (figure, upstream) = (
                self.figures.get(&row).copied(),
                self.upstream.get(&row).copied(),
            );
            let ratio = figure
                .zip(upstream)
                .map(|(figure, upstream)| figure / upstream)
                .filter(|ratio| ratio.is_finite());
            let verdict = target
                .map(|target| target.verdict(figure, ratio))
                .unwrap_or_default();
            let title = title.replace('#', &self.burst.to_string());
            lines.push(match unit {
                "" => [
                    title,
                    count(figure),
                    count(upstream),
                    number(ratio),
                    verdict,
                ],
                _ => [
                    format!("{title} ({unit})"),
                    number(figure),
                    number(upstream),
                    number(ratio),
                    verdict,
                ],
            });
        }
        let columns = if self.targets { 5 } else { 4 };
        let widths = std::array::from_fn::<_, 5, _>(|at| {
            lines
                .iter()
                .map(|line| line[at].chars().count())
                .max()
                .unwrap_or(0)
        });
        lines.insert(1, widths.map(|width| "-".repeat(width)));
        let cells = |line: &[String; 5]| {
            line.iter()
                .zip(widths)
                .take(columns)
                .map(|(cell, width)| format!("| {cell:width$} "))
                .collect::<String>()
        };
        lines.iter().map(|line| cells(line) + "|\n").collect()
    }
}

fn count(value: Option<f64>) -> String {
    value.map_or_else(String::new, |value| value.to_string())
}

/// With three significant digits, or all of its whole ones.
fn number(value: Option<f64>) -> String {
    value.map_or_else(String::new, |value| {
        let decimals = (2.0 - value.log10().floor()).clamp(0.0, 5.0) as usize;
        format!("{value:.decimals$}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_judges_each_ratio_against_its_target() {
        let figures = &Figures::from([
            (Row::Burst, 12.004),
            (Row::RestCpu, 0.05),
            (Row::Memory, 9.0),
        ]);
        let upstream = &Figures::from([
            (Row::Median, 800.0),
            (Row::Burst, 20.0),
            (Row::RestCpu, 100.0),
        ]);
        let table = Table {
            burst: 100,
            subjects: ["Ours", "kubelet"],
            figures,
            upstream,
            targets: true,
        }
        .render();
        let expected = "\
| Figure                                    | Ours   | kubelet | Ratio   | Target       |
| ----------------------------------------- | ------ | ------- | ------- | ------------ |
| 100 pods at once, until all are Ready (s) | 12.0   | 20.0    | 0.600   | 0.60, MISSED |
| The agent's CPU at rest (millicores)      | 0.0500 | 100     | 0.00050 | 0.02, met    |
| Resident memory (MiB)                     | 9.00   |         |         | 0.16         |
";
        assert_eq!(table, expected);
    }

    #[test]
    fn a_rate_must_reach_its_target_and_a_count_is_judged_alone() {
        let figures = &Figures::from([
            (Row::BindRate, 600.0),
            (Row::LogLines, 99.0),
            (Row::EtcdCpu, 5.0),
        ]);
        let upstream = &Figures::from([(Row::BindRate, 500.0), (Row::LogLines, 0.0)]);
        let table = Table {
            burst: 0,
            subjects: ["Ours", "Theirs"],
            figures,
            upstream,
            targets: true,
        }
        .render();
        let expected = "\
| Figure                      | Ours | Theirs | Ratio | Target                |
| --------------------------- | ---- | ------ | ----- | --------------------- |
| Pods bound (per second)     | 600  | 500    | 1.20  | at least 1.30, MISSED |
| Log lines for the whole run | 99   | 0      |       | ours under 100, met   |
| etcd's CPU per pod (µs)     | 5.00 |        |       |                       |
";
        assert_eq!(table, expected);
    }
}
