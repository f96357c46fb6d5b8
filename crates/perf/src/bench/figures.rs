//! The figures that the bench reports, their targets, and their table.

use std::collections::BTreeMap;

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
    ScrapedCpu,
    ScrapedMemory,
}

pub type Figures = BTreeMap<Row, f64>;

/// Each row's title, where `#` is the size of the burst, its unit, and the most that ours may be of kubelet's.
const ROWS: [(Row, &str, &str, Option<f64>); 10] = [
    (Row::Median, "Create to Ready, one at a time, median", "ms", Some(0.24)),
    (Row::Slowest, "The slowest of those", "ms", None),
    (Row::Burst, "# pods at once, until all are Ready", "s", Some(0.60)),
    (Row::BurstCpu, "The agent's CPU for those #", "s", Some(0.20)),
    (Row::RestCpu, "The agent's CPU at rest", "millicores", Some(0.02)),
    (Row::RestCpuWithRuntime, "The agent's and the runtime's CPU at rest", "millicores", Some(0.12)),
    (Row::RestCpuWithShims, "The same, with the runtime's shims", "millicores", None),
    (Row::Memory, "Resident memory", "MiB", Some(0.16)),
    (Row::ScrapedCpu, "The agent's CPU while scraped every 15 s", "millicores", Some(0.10)),
    (Row::ScrapedMemory, "Resident memory after that", "MiB", None),
];

/// One side-by-side measurement. A side that wasn't measured is empty.
#[derive(Default)]
pub struct Comparison {
    pub ours: Figures,
    pub kubelet: Figures,
}

pub struct Table<'a> {
    pub burst: u16,
    /// What stands in the first column of figures.
    pub subject: &'a str,
    pub figures: &'a Figures,
    pub kubelet: &'a Figures,
    pub targets: bool,
}

impl Table<'_> {
    /// As Markdown that also lines up in a terminal. It has the rows of `figures`, or without those, kubelet's.
    pub fn render(&self) -> String {
        let shown = if self.figures.is_empty() { self.kubelet } else { self.figures };
        let mut lines = vec![["Figure", self.subject, "kubelet", "Ratio", "Target"].map(String::from)];
        for (row, title, unit, target) in ROWS.into_iter().filter(|(row, ..)| shown.contains_key(row)) {
            let (figure, kubelet) = (self.figures.get(&row).copied(), self.kubelet.get(&row).copied());
            let ratio = figure.zip(kubelet).map(|(figure, kubelet)| figure / kubelet);
            let verdict = match (target, ratio) {
                (Some(target), Some(ratio)) => {
                    format!("{target:.2}, {}", if ratio <= target { "met" } else { "MISSED" })
                }
                (Some(target), None) => format!("{target:.2}"),
                (None, _) => String::new(),
            };
            let title = format!("{} ({unit})", title.replace('#', &self.burst.to_string()));
            lines.push([title, number(figure), number(kubelet), number(ratio), verdict]);
        }
        let columns = if self.targets { 5 } else { 4 };
        let widths = std::array::from_fn::<_, 5, _>(|at| lines.iter().map(|line| line[at].len()).max().unwrap_or(0));
        lines.insert(1, widths.map(|width| "-".repeat(width)));
        let cells = |line: &[String; 5]| {
            line.iter().zip(widths).take(columns).map(|(cell, width)| format!("| {cell:width$} ")).collect::<String>()
        };
        lines.iter().map(|line| cells(line) + "|\n").collect()
    }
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
        let figures = &Figures::from([(Row::Burst, 12.004), (Row::RestCpu, 0.05), (Row::Memory, 9.0)]);
        let kubelet = &Figures::from([(Row::Median, 800.0), (Row::Burst, 20.0), (Row::RestCpu, 100.0)]);
        let table = Table { burst: 100, subject: "Ours", figures, kubelet, targets: true }.render();
        let expected = "\
| Figure                                    | Ours   | kubelet | Ratio   | Target       |
| ----------------------------------------- | ------ | ------- | ------- | ------------ |
| 100 pods at once, until all are Ready (s) | 12.0   | 20.0    | 0.600   | 0.60, MISSED |
| The agent's CPU at rest (millicores)      | 0.0500 | 100     | 0.00050 | 0.02, met    |
| Resident memory (MiB)                     | 9.00   |         |         | 0.16         |
";
        assert_eq!(table, expected);
    }
}
