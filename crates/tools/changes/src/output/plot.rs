//! One metric as SVG: its runs, its segments and its changes.

use std::io::{Result, Write};

use super::words::{Escaped, extent, figure};
use crate::{Change, Finding, Table, Verdict};

const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 210.0;
const LEFT: f64 = 52.0;
const RIGHT: f64 = WIDTH - 12.0;
const TOP: f64 = 22.0;
const BOTTOM: f64 = HEIGHT - 24.0;
/// With more, only outliers get a dot of their own.
const MOST_DOTS: usize = 150;
/// The room that a change's label takes.
const LABEL: f64 = 52.0;

/// The style's class for a change.
pub fn mood(change: &Change) -> &'static str {
    match change.verdict {
        Verdict::Regression => "bad",
        Verdict::OtherDirection => "good",
        Verdict::BelowThreshold | Verdict::Acknowledged(_) => "other",
    }
}

struct Scale {
    runs: f64,
    low: f64,
    high: f64,
    step: f64,
}

impl Scale {
    fn new(finding: &Finding) -> Self {
        let fits = finding
            .shape
            .segments
            .iter()
            .filter_map(|segment| segment.trend)
            .flat_map(<[f64; 2]>::from);
        let (low, high) = extent(finding.metric.values.iter().copied().chain(fits));
        let room = if high - low > high.abs().max(1e-90) * 1e-9 {
            0.0
        } else {
            high.abs().max(1.0) / 2.0
        };
        let (low, high) = (low - room, high + room);
        let span = high - low;
        let power = 10_f64.powf((span / 4.0).log10().floor());
        let step = power
            * [1.0, 2.0, 5.0]
                .into_iter()
                .find(|lead| lead * power >= span / 5.0)
                .unwrap_or(10.0);
        Self {
            runs: finding.metric.values.len() as f64,
            low: low - span * 0.08,
            high: high + span * 0.08,
            step,
        }
    }

    /// Run 0 is at 0, and has room from -0.5 to 0.5.
    fn x(&self, run: f64) -> f64 {
        LEFT + (run + 0.5) / self.runs * (RIGHT - LEFT)
    }

    fn y(&self, value: f64) -> f64 {
        BOTTOM - (value - self.low) / (self.high - self.low) * (BOTTOM - TOP)
    }
}

pub fn write(table: &Table, finding: &Finding, out: &mut impl Write) -> Result<()> {
    let (scale, values) = (Scale::new(finding), &finding.metric.values);
    let name = Escaped(&finding.metric.name);
    write!(
        out,
        "<svg viewBox=\"0 0 {WIDTH} {HEIGHT}\" role=img aria-label=\"{name} over the runs\">"
    )?;
    axes(table, &scale, out)?;
    changes(finding, &scale, out)?;
    let known = || {
        values
            .iter()
            .copied()
            .enumerate()
            .filter(|(_, value)| !value.is_nan())
    };
    // In tenths, as whole numbers are shorter and much faster to write.
    write!(out, "<polyline class=series transform=scale(.1) points=\"")?;
    for (run, value) in known() {
        write!(
            out,
            "{},{} ",
            (scale.x(run as f64) * 10.0) as u32,
            (scale.y(value) * 10.0) as u32
        )?;
    }
    write!(out, "\"/>")?;
    for segment in &finding.shape.segments {
        let (first, last) = segment.trend.unwrap_or((segment.mean, segment.mean));
        let (from, to) = (
            scale.x(segment.runs.start as f64 - 0.5),
            scale.x(segment.runs.end as f64 - 0.5),
        );
        write!(
            out,
            "<path class=fit d=\"M{from:.1} {:.1}L{to:.1} {:.1}\"/>",
            scale.y(first),
            scale.y(last)
        )?;
    }
    for (index, value) in known() {
        let is_outlier = finding.shape.outliers.binary_search(&index).is_ok();
        if is_outlier || values.len() <= MOST_DOTS {
            let (run, class) = (
                &table.runs[index],
                if is_outlier { "outlier" } else { "run" },
            );
            write!(
                out,
                "<circle class={class} cx={:.1} cy={:.1} r=2.6>",
                scale.x(index as f64),
                scale.y(value)
            )?;
            write!(
                out,
                "<title>{value}\n{}\n{}</title></circle>",
                Escaped(&run.uuid),
                run.time()
            )?;
        }
    }
    write!(out, "</svg>")
}

fn axes(table: &Table, scale: &Scale, out: &mut impl Write) -> Result<()> {
    let large = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (unit, suffix) = large
        .into_iter()
        .find(|(unit, _)| scale.step >= unit / 10.0 && scale.high.abs() >= unit * 10.0)
        .unwrap_or((1.0, ""));
    for line in (scale.low / scale.step).ceil() as i64..=(scale.high / scale.step).floor() as i64 {
        let value = line as f64 * scale.step;
        let (y, label) = (scale.y(value), figure(value / unit));
        write!(out, "<path class=grid d=\"M{LEFT} {y:.1}H{RIGHT}\"/>")?;
        write!(
            out,
            "<text x={} y={:.1} text-anchor=end>{label}{suffix}</text>",
            LEFT - 6.0,
            y + 4.0
        )?;
    }
    let (last, time) = (table.runs.len() - 1, |index: usize| {
        table.runs[index].timestamp.map(|it| it.as_second())
    });
    let is_brief = time(0)
        .zip(time(last))
        .is_some_and(|(first, last)| last - first < 3 * 86_400);
    let format = if is_brief { "%b %-d %H:%M" } else { "%Y-%m-%d" };
    let marks = [(0, "start"), (last / 2, "middle"), (last, "end")];
    for (index, anchor) in marks
        .into_iter()
        .filter(|(index, anchor)| *anchor == "start" || *index > 1)
    {
        let run = &table.runs[index];
        let label = run.timestamp.map_or_else(
            || format!("run {index}"),
            |time| time.strftime(format).to_string(),
        );
        write!(
            out,
            "<text x={:.1} y={} text-anchor={anchor}>{label}</text>",
            scale.x(index as f64),
            HEIGHT - 6.0
        )?;
    }
    Ok(())
}

fn changes(finding: &Finding, scale: &Scale, out: &mut impl Write) -> Result<()> {
    // Where labels would overlap, regressions and then the largest changes get theirs.
    let (mut ordered, mut labels) = (finding.changes.iter().collect::<Vec<_>>(), Vec::new());
    ordered.sort_by(|a, b| {
        b.is_regression()
            .cmp(&a.is_regression())
            .then(b.percent().abs().total_cmp(&a.percent().abs()))
    });
    for change in ordered {
        let (x, mood) = (scale.x(change.run as f64 - 0.5), mood(change));
        if change.is_regression() {
            let width = scale.x(change.after.runs.end as f64 - 0.5) - x;
            write!(
                out,
                "<rect class=shade x={x:.1} y={TOP} width={width:.1} height=\"{}\"/>",
                BOTTOM - TOP
            )?;
        }
        write!(
            out,
            "<path class=\"change {mood}\" d=\"M{x:.1} {}V{BOTTOM}\"/>",
            TOP - 4.0
        )?;
        let middle = x.min(WIDTH - LABEL / 2.0);
        if labels
            .iter()
            .all(|other: &f64| (other - middle).abs() >= LABEL)
        {
            let size = change.size();
            write!(
                out,
                "<text class={mood} x={middle:.1} y={} text-anchor=middle>{size}</text>",
                TOP - 9.0
            )?;
            labels.push(middle);
        }
    }
    Ok(())
}
