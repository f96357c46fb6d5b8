//! The figures and sentences that all the reports share.

use crate::detect::MIN_RUNS;
use crate::findings::{self, Change, Classification, Finding, Report};

/// Formats a value with five significant digits, or with all those before the point.
pub fn figure(value: f64) -> String {
    if value != 0.0 && !(1e-4..1e12).contains(&value.abs()) {
        return format!("{value:.3e}");
    }
    let decimals = (4.0 - value.abs().max(1e-4).log10().floor()).max(0.0) as usize;
    let text = format!("{value:.decimals$}");
    if text.contains('.') {
        text.trim_end_matches('0').trim_end_matches('.').into()
    } else {
        text
    }
}

/// Formats a change as a percentage. A rise has a plus sign, even between negative values.
fn percent(before: f64, after: f64) -> String {
    let percent = findings::percent(before, after)
        .abs()
        .copysign(after - before);
    if percent.is_infinite() {
        "from zero".into()
    } else if percent.abs() < 1.0 {
        format!("{percent:+.2}%")
    } else {
        format!("{percent:+.1}%")
    }
}

/// Such as `1 run` or `3 runs`.
pub fn count(number: usize, noun: &str) -> String {
    let ending = if number == 1 { "" } else { "s" };
    format!("{number} {noun}{ending}")
}

/// The one line that sums up all the reports.
pub fn headline(reports: &[Report]) -> String {
    let metrics = reports.iter().map(|report| report.findings.len()).sum();
    let metrics = count(metrics, "metric");
    match reports.iter().map(Report::regressions).sum() {
        0 => format!("No regression in {metrics}"),
        found => format!("{} in {metrics}", count(found, "regression")),
    }
}

impl Change {
    /// Such as `+29.1%`.
    pub(super) fn size(&self) -> String {
        percent(self.before.mean, self.after.mean)
    }

    pub(super) fn means(&self) -> String {
        format!("{} → {}", figure(self.before.mean), figure(self.after.mean))
    }

    pub(super) fn label(&self) -> &'static str {
        match self.classification {
            Classification::Regression => "regression",
            Classification::Improvement => "improvement",
            Classification::BelowThreshold => "below the threshold",
            Classification::Acknowledged(_) => "acknowledged",
        }
    }

    /// The class in `report.css` that colours it.
    pub(super) fn css_class(&self) -> &'static str {
        match self.classification {
            Classification::Regression => "bad",
            Classification::Improvement => "good",
            Classification::BelowThreshold | Classification::Acknowledged(_) => "other",
        }
    }

    /// What a reader should know before acting on the change.
    pub(super) fn notes(&self) -> Vec<String> {
        let Self { before, after, .. } = self;
        let mut notes = Vec::new();
        if let Classification::Acknowledged(reason) = &self.classification
            && !reason.is_empty()
        {
            notes.push(reason.clone());
        }
        if let Some(tick) = self.tick.map(figure) {
            notes.push(format!(
                "This is a single tick: the metric moves in steps of {tick}, so the real change \
                 may be far smaller."
            ));
        }
        if after.runs.len() == 1 {
            notes.push("Only the newest run shows it, so it may yet prove an outlier.".into());
        }
        if before.trend.is_some() || after.trend.is_some() {
            notes.push("The metric also drifts here, and the means include that.".into());
        }
        let without_outliers = findings::percent(before.level, after.level);
        if (self.percent() - without_outliers).abs() > without_outliers.abs() / 4.0 {
            let size = percent(before.level, after.level);
            notes.push(format!("Without outliers it is {size}."));
        }
        notes
    }
}

impl Finding<'_> {
    /// What there is to say about the metric besides its changes.
    pub(super) fn remarks(&self) -> Vec<String> {
        let segmentation = &self.segmentation;
        let mut remarks = Vec::new();
        let known = self.metric.values.iter().filter(|value| !value.is_nan());
        if known.count() < MIN_RUNS {
            remarks.push(format!("too few runs to judge: it takes {MIN_RUNS}"));
        }
        if let Some(segment) = segmentation.segments.last()
            && let Some(trend) = segment.trend
        {
            let size = percent(trend.first, trend.last);
            remarks.push(format!(
                "drifts {size} over {}",
                count(segment.runs.len(), "run")
            ));
        }
        if !segmentation.outliers.is_empty() {
            remarks.push(count(segmentation.outliers.len(), "outlier"));
        }
        if let Some(jump) = segmentation.ignored_jump {
            let size = percent(jump.before, jump.after);
            let runs = count(jump.runs, "run");
            remarks.push(format!(
                "{size} in the newest {runs} is not counted: it may be more of those"
            ));
        }
        remarks
    }

    /// The metric's newest value.
    pub(super) fn newest(&self) -> String {
        let newest = self.metric.values.iter().rfind(|value| !value.is_nan());
        newest.copied().map(figure).unwrap_or_default()
    }
}

/// The least and the greatest of the values. NaN is ignored.
pub fn extent(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), value| {
        (low.min(value), high.max(value))
    })
}
