//! Figures and sentences that the reports share, and users' text made harmless.

use std::{borrow::Cow, fmt};

use crate::{Change, Finding, Report, Verdict, detect::FEWEST_RUNS, findings};

/// Text on one line, without what a terminal would obey or XML refuse.
pub fn plain(text: &str) -> String {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{fffe}' | '\u{ffff}');
    text.chars()
        .map(|c| if is_unsafe(c) { ' ' } else { c })
        .collect()
}

/// Text for HTML and XML, in an element or an attribute.
pub struct Escaped<'a>(pub &'a str);

impl<'a> Escaped<'a> {
    pub fn text(&self) -> Cow<'a, str> {
        const ENTITIES: [(char, &str); 5] = [
            ('&', "&amp;"),
            ('<', "&lt;"),
            ('>', "&gt;"),
            ('"', "&quot;"),
            ('\'', "&#39;"),
        ];
        if self
            .0
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b" -./:_".contains(&byte))
        {
            return self.0.into();
        }
        ENTITIES
            .into_iter()
            .fold(plain(self.0), |text, (special, entity)| {
                text.replace(special, entity)
            })
            .into()
    }
}

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.text())
    }
}

/// To five digits, or all before the point.
pub fn figure(value: f64) -> String {
    if value != 0.0 && !(1e-4..1e12).contains(&value.abs()) {
        return format!("{value:.3e}");
    }
    let text = format!(
        "{value:.*}",
        (4.0 - value.abs().max(1e-4).log10().floor()).max(0.0) as usize
    );
    if text.contains('.') {
        text.trim_end_matches('0').trim_end_matches('.').into()
    } else {
        text
    }
}

/// Its sign is that of the change, also below zero.
pub fn percent(before: f64, after: f64) -> String {
    match findings::percent(before, after)
        .abs()
        .copysign(after - before)
    {
        percent if percent.is_infinite() => "from zero".into(),
        percent if percent.abs() < 1.0 => format!("{percent:+.2}%"),
        percent => format!("{percent:+.1}%"),
    }
}

pub fn count(number: usize, what: &str) -> String {
    format!("{number} {what}{}", if number == 1 { "" } else { "s" })
}

pub fn headline(reports: &[Report]) -> String {
    let metrics = count(
        reports.iter().map(|report| report.findings.len()).sum(),
        "metric",
    );
    match reports.iter().map(Report::regressions).sum() {
        0 => format!("No regression in {metrics}"),
        found => format!("{} in {metrics}", count(found, "regression")),
    }
}

impl Change {
    pub(super) fn size(&self) -> String {
        percent(self.before.mean, self.after.mean)
    }

    pub(super) fn means(&self) -> String {
        format!("{} → {}", figure(self.before.mean), figure(self.after.mean))
    }

    pub(super) fn label(&self) -> &'static str {
        match self.verdict {
            Verdict::Regression => "regression",
            Verdict::OtherDirection => "improvement",
            Verdict::BelowThreshold => "below the threshold",
            Verdict::Acknowledged(_) => "acknowledged",
        }
    }

    /// What to know before believing it.
    pub(super) fn notes(&self) -> Vec<String> {
        let (before, after, mut notes) = (&self.before, &self.after, Vec::new());
        if let Verdict::Acknowledged(reason) = &self.verdict {
            notes.extend((!reason.is_empty()).then(|| reason.clone()));
        }
        notes.extend(self.tick.map(|tick| {
            let tick = figure(tick);
            format!(
                "This is a single tick: the metric moves in steps of {tick}, so the real change \
                 may be far smaller."
            )
        }));
        if after.runs.len() == 1 {
            notes.push("Only the newest run shows it, so it may yet prove an outlier.".into());
        }
        if before.trend.is_some() || after.trend.is_some() {
            notes.push("The metric also drifts here, and the means include that.".into());
        }
        let clean = findings::percent(before.level, after.level);
        if (self.percent() - clean).abs() > clean.abs() / 4.0 {
            notes.push(format!(
                "Without outliers it is {}.",
                percent(before.level, after.level)
            ));
        }
        notes
    }
}

impl Finding<'_> {
    /// What there is to say besides its changes.
    pub(super) fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        if self
            .metric
            .values
            .iter()
            .filter(|value| !value.is_nan())
            .count()
            < FEWEST_RUNS
        {
            remarks.push(format!("too few runs to judge: it takes {FEWEST_RUNS}"));
        }
        if let Some(segment) = self.shape.segments.last()
            && let Some((first, last)) = segment.trend
        {
            remarks.push(format!(
                "drifts {} over {}",
                percent(first, last),
                count(segment.runs.len(), "run")
            ));
        }
        remarks.extend(
            (!self.shape.outliers.is_empty()).then(|| count(self.shape.outliers.len(), "outlier")),
        );
        remarks.extend(self.shape.excused.map(|jump| {
            let (size, runs) = (percent(jump.before, jump.after), count(jump.runs, "run"));
            format!("{size} in the newest {runs} is not counted: it may be more of those")
        }));
        remarks
    }

    pub(super) fn newest(&self) -> String {
        self.metric
            .values
            .iter()
            .rfind(|value| !value.is_nan())
            .map_or_else(String::new, |value| figure(*value))
    }
}

/// The least and the greatest, without NaN.
pub fn extent(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), value| {
        (low.min(value), high.max(value))
    })
}
