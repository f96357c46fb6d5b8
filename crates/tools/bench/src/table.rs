//! Prints a comparison as a Markdown table that also lines up in a terminal.

use crate::figures::{Comparison, Figure, Target};

/// The cells of one line: the title, the two figures, their ratio, and the target.
type Line = [String; 5];

/// How a comparison is laid out.
pub struct Table {
    /// The headings of the two columns of figures.
    ours: &'static str,
    upstream: &'static str,
    burst: u16,
    shows_targets: bool,
}

impl Table {
    pub fn new(ours: &'static str, upstream: &'static str) -> Self {
        Self {
            ours,
            upstream,
            burst: 0,
            shows_targets: true,
        }
    }

    /// Sets the size of the burst, which some titles name.
    pub fn with_burst(self, burst: u16) -> Self {
        Self { burst, ..self }
    }

    pub fn without_targets(self) -> Self {
        Self {
            shows_targets: false,
            ..self
        }
    }

    pub fn print(&self, title: &str, comparison: &Comparison) {
        println!("\n{title}\n\n{}", self.render(comparison));
    }

    /// The table has a row for each of our figures or, if ours weren't measured, for upstream's.
    pub fn render(&self, comparison: &Comparison) -> String {
        let Comparison { ours, upstream } = comparison;
        let shown = if ours.is_empty() { upstream } else { ours };
        let heading = ["Figure", self.ours, self.upstream, "Ratio", "Target"];
        let mut lines = vec![heading.map(String::from)];
        lines.extend(shown.keys().map(|figure| self.line(*figure, comparison)));

        let widths: [usize; 5] = std::array::from_fn(|column| {
            let widths = lines.iter().map(|line| line[column].chars().count());
            widths.max().unwrap_or(0)
        });
        lines.insert(1, widths.map(|width| "-".repeat(width)));
        let columns = if self.shows_targets { 5 } else { 4 };
        let mut text = String::new();
        for line in &lines {
            for (cell, width) in line.iter().zip(widths).take(columns) {
                text += &format!("| {cell:width$} ");
            }
            text += "|\n";
        }
        text
    }

    fn line(&self, figure: Figure, comparison: &Comparison) -> Line {
        let row = figure.row();
        let ours = comparison.ours.get(&figure).copied();
        let upstream = comparison.upstream.get(&figure).copied();
        let ratio = ours.zip(upstream).map(|(ours, upstream)| ours / upstream);
        let ratio = ratio.filter(|ratio| ratio.is_finite());

        let mut title = row.title.replace("{burst}", &self.burst.to_string());
        if !row.unit.is_empty() {
            title += &format!(" ({})", row.unit);
        }
        let format = |value: f64| match row.unit {
            "" => value.to_string(),
            _ => three_digits(value),
        };
        let target = row
            .target
            .map(|target| describe_target(target, ours, ratio));
        [
            Some(title),
            ours.map(format),
            upstream.map(format),
            ratio.map(three_digits),
            target,
        ]
        .map(Option::unwrap_or_default)
    }
}

/// The target and, if the figures that it needs were measured, whether it was met.
fn describe_target(target: Target, ours: Option<f64>, ratio: Option<f64>) -> String {
    let (text, is_met) = match target {
        Target::AtMost(limit) => (format!("{limit:.2}"), ratio.map(|it| it <= limit)),
        Target::AtLeast(limit) => (format!("at least {limit:.2}"), ratio.map(|it| it >= limit)),
        Target::Under(limit) => (format!("ours under {limit}"), ours.map(|it| it < limit)),
    };
    match is_met {
        Some(true) => text + ", met",
        Some(false) => text + ", MISSED",
        None => text,
    }
}

/// Formats a number with three significant digits, or with all those before the point.
fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 5.0) as usize;
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::figures::Figures;

    #[test]
    fn the_table_judges_each_ratio_against_its_target() {
        let ours = Figures::from([
            (Figure::Burst, 12.004),
            (Figure::RestCpu, 0.05),
            (Figure::Memory, 9.0),
        ]);
        let upstream = Figures::from([
            (Figure::Median, 800.0),
            (Figure::Burst, 20.0),
            (Figure::RestCpu, 100.0),
        ]);
        let table = Table::new("Ours", "kubelet")
            .with_burst(100)
            .render(&Comparison { ours, upstream });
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
        let ours = Figures::from([
            (Figure::BindRate, 600.0),
            (Figure::LogLines, 99.0),
            (Figure::EtcdCpu, 5.0),
        ]);
        let upstream = Figures::from([(Figure::BindRate, 500.0), (Figure::LogLines, 0.0)]);
        let table = Table::new("Ours", "Theirs").render(&Comparison { ours, upstream });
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
