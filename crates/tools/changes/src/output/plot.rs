//! Draws one metric as SVG: its runs, its segments and its changes.

use std::io::{Result, Write};

use super::describe::{extent, figure};
use super::escape::Escaped;
use crate::detect::Line;
use crate::findings::Finding;
use crate::table::Table;

const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 210.0;
// The edges of the area inside the axes' labels.
const LEFT: f64 = 52.0;
const RIGHT: f64 = WIDTH - 12.0;
const TOP: f64 = 22.0;
const BOTTOM: f64 = HEIGHT - 24.0;
/// With more runs than this, only outliers get a dot.
const MAX_DOTS: usize = 150;
/// The width that a change's label needs.
const LABEL_WIDTH: f64 = 52.0;
/// If the runs span less time than this, their labels show the time of day.
const BRIEF_SECONDS: i64 = 3 * 86_400;

/// Maps runs and values to coordinates.
struct Scale {
    runs: f64,
    low: f64,
    high: f64,
    /// The distance between grid lines: 1, 2 or 5 times a power of ten.
    grid_step: f64,
}

impl Scale {
    fn new(finding: &Finding) -> Self {
        let trends = finding
            .segmentation
            .segments
            .iter()
            .filter_map(|it| it.trend);
        let trend_ends = trends.flat_map(|line| [line.first, line.last]);
        let (mut low, mut high) = extent(finding.metric.values.iter().copied().chain(trend_ends));
        let varies = high - low > high.abs().max(1e-90) * 1e-9;
        if !varies {
            let room = high.abs().max(1.0) / 2.0;
            low -= room;
            high += room;
        }
        let span = high - low;
        let power = 10_f64.powf((span / 4.0).log10().floor());
        let factor = [1.0, 2.0, 5.0]
            .into_iter()
            .find(|it| it * power >= span / 5.0);
        Self {
            runs: finding.metric.values.len() as f64,
            low: low - span * 0.08,
            high: high + span * 0.08,
            grid_step: power * factor.unwrap_or(10.0),
        }
    }

    /// The middle of a run's share of the width.
    fn x(&self, run: usize) -> f64 {
        self.x_at(run as f64 + 0.5)
    }

    /// The boundary between a run and the one before it.
    fn x_before(&self, run: usize) -> f64 {
        self.x_at(run as f64)
    }

    fn x_at(&self, runs: f64) -> f64 {
        LEFT + runs / self.runs * (RIGHT - LEFT)
    }

    fn y(&self, value: f64) -> f64 {
        BOTTOM - (value - self.low) / (self.high - self.low) * (BOTTOM - TOP)
    }
}

pub fn write(table: &Table, finding: &Finding, out: &mut impl Write) -> Result<()> {
    let scale = Scale::new(finding);
    let name = Escaped(&finding.metric.name);
    write!(
        out,
        "<svg viewBox=\"0 0 {WIDTH} {HEIGHT}\" role=img aria-label=\"{name} over the runs\">"
    )?;
    write_value_axis(&scale, out)?;
    write_time_axis(table, &scale, out)?;
    write_changes(finding, &scale, out)?;
    write_series(finding, &scale, out)?;
    write_segments(finding, &scale, out)?;
    write_dots(table, finding, &scale, out)?;
    write!(out, "</svg>")
}

/// The runs that have a value, each with that value.
fn points(finding: &Finding) -> impl Iterator<Item = (usize, f64)> {
    let values = finding.metric.values.iter().copied().enumerate();
    values.filter(|(_, value)| !value.is_nan())
}

fn write_series(finding: &Finding, scale: &Scale, out: &mut impl Write) -> Result<()> {
    // The points are in whole tenths, because integers are shorter and much faster to write.
    write!(out, "<polyline class=series transform=scale(.1) points=\"")?;
    for (run, value) in points(finding) {
        let x = (scale.x(run) * 10.0) as u32;
        let y = (scale.y(value) * 10.0) as u32;
        write!(out, "{x},{y} ")?;
    }
    write!(out, "\"/>")
}

fn write_segments(finding: &Finding, scale: &Scale, out: &mut impl Write) -> Result<()> {
    for segment in &finding.segmentation.segments {
        let level = Line {
            first: segment.mean,
            last: segment.mean,
        };
        let line = segment.trend.unwrap_or(level);
        write!(
            out,
            "<path class=fit d=\"M{:.1} {:.1}L{:.1} {:.1}\"/>",
            scale.x_before(segment.runs.start),
            scale.y(line.first),
            scale.x_before(segment.runs.end),
            scale.y(line.last)
        )?;
    }
    Ok(())
}

fn write_dots(table: &Table, finding: &Finding, scale: &Scale, out: &mut impl Write) -> Result<()> {
    for (index, value) in points(finding) {
        let is_outlier = finding.segmentation.outliers.binary_search(&index).is_ok();
        if !is_outlier && table.runs.len() > MAX_DOTS {
            continue;
        }
        let class = if is_outlier { "outlier" } else { "run" };
        let x = scale.x(index);
        let y = scale.y(value);
        write!(out, "<circle class={class} cx={x:.1} cy={y:.1} r=2.6>")?;
        let run = &table.runs[index];
        let uuid = Escaped(&run.uuid);
        write!(
            out,
            "<title>{value}\n{uuid}\n{}</title></circle>",
            run.time()
        )?;
    }
    Ok(())
}

fn write_value_axis(scale: &Scale, out: &mut impl Write) -> Result<()> {
    let step = scale.grid_step;
    let (unit, suffix) = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")]
        .into_iter()
        .find(|(unit, _)| step >= unit / 10.0 && scale.high.abs() >= unit * 10.0)
        .unwrap_or((1.0, ""));
    let first_line = (scale.low / step).ceil() as i64;
    let last_line = (scale.high / step).floor() as i64;
    for line in first_line..=last_line {
        let value = line as f64 * step;
        let y = scale.y(value);
        write!(out, "<path class=grid d=\"M{LEFT} {y:.1}H{RIGHT}\"/>")?;
        write!(
            out,
            "<text x={} y={:.1} text-anchor=end>",
            LEFT - 6.0,
            y + 4.0
        )?;
        write!(out, "{}{suffix}</text>", figure(value / unit))?;
    }
    Ok(())
}

/// Labels the first, the middle and the last run.
fn write_time_axis(table: &Table, scale: &Scale, out: &mut impl Write) -> Result<()> {
    let last = table.runs.len() - 1;
    let seconds = |index: usize| table.runs[index].timestamp.map(|time| time.as_second());
    let is_brief = seconds(0)
        .zip(seconds(last))
        .is_some_and(|(from, to)| to - from < BRIEF_SECONDS);
    let format = if is_brief { "%b %-d %H:%M" } else { "%Y-%m-%d" };
    for (index, anchor) in [(0, "start"), (last / 2, "middle"), (last, "end")] {
        let overlaps_first = anchor != "start" && index <= 1;
        if overlaps_first {
            continue;
        }
        let label = match table.runs[index].timestamp {
            Some(time) => time.strftime(format).to_string(),
            None => format!("run {index}"),
        };
        let x = scale.x(index);
        let y = HEIGHT - 6.0;
        write!(
            out,
            "<text x={x:.1} y={y} text-anchor={anchor}>{label}</text>"
        )?;
    }
    Ok(())
}

fn write_changes(finding: &Finding, scale: &Scale, out: &mut impl Write) -> Result<()> {
    // Where labels would overlap, regressions get theirs first, and then the largest changes.
    let mut changes: Vec<_> = finding.changes.iter().collect();
    changes.sort_by(|a, b| {
        let by_size = b.percent().abs().total_cmp(&a.percent().abs());
        b.is_regression().cmp(&a.is_regression()).then(by_size)
    });
    let mut labels = Vec::<f64>::new();
    for change in changes {
        let x = scale.x_before(change.run);
        let class = change.css_class();
        if change.is_regression() {
            let width = scale.x_before(change.after.runs.end) - x;
            let height = BOTTOM - TOP;
            write!(
                out,
                "<rect class=shade x={x:.1} y={TOP} width={width:.1} height=\"{height}\"/>"
            )?;
        }
        let top = TOP - 4.0;
        write!(
            out,
            "<path class=\"change {class}\" d=\"M{x:.1} {top}V{BOTTOM}\"/>"
        )?;
        let middle = x.min(WIDTH - LABEL_WIDTH / 2.0);
        if labels
            .iter()
            .all(|other| (other - middle).abs() >= LABEL_WIDTH)
        {
            let y = TOP - 9.0;
            write!(
                out,
                "<text class={class} x={middle:.1} y={y} text-anchor=middle>"
            )?;
            write!(out, "{}</text>", change.size())?;
            labels.push(middle);
        }
    }
    Ok(())
}
