//! Writes the report for a browser: one file, with no script and nothing to fetch.

use std::io::{Result, Write};

use super::describe::{count, headline};
use super::escape::Escaped;
use super::plot;
use crate::findings::{Change, Finding, Report};
use crate::table::{Run, Table};

const STYLE: &str = include_str!("report.css");
const META: &str = "<meta charset=utf-8>\
    <meta name=viewport content=\"width=device-width,initial-scale=1\">\
    <meta http-equiv=Content-Security-Policy \
    content=\"default-src 'none'; style-src 'unsafe-inline'\">";
const LEGEND: &str = "<p class=legend>\
    <span class=run>a run</span>\
    <span class=outlier>an outlier</span>\
    <span class=fit>a segment's mean or trend</span>\
    <span class=bad>a regression</span>\
    <span class=other>another change</span></p>";
const OVERVIEW_HEAD: &str = "<div class=scroll><table>\
    <tr><th>Metric<th class=number>Change<th>Mean<th>First run<th>Verdict";

/// The part of the page for one metric.
struct Card<'a> {
    /// The element's ID, to which the overview links.
    id: String,
    finding: &'a Finding<'a>,
}

pub fn write(reports: &[Report], out: &mut impl Write) -> Result<()> {
    let title = headline(reports);
    let has_regression = reports.iter().any(|report| report.regressions() > 0);
    let class = if has_regression { "bad" } else { "good" };
    writeln!(out, "<!doctype html>")?;
    writeln!(out, "<html lang=en><head>{META}<title>{title}</title>")?;
    writeln!(out, "<style>\n{STYLE}</style></head>")?;
    write!(out, "<body><header><p class=brand>plimsoll changes</p>")?;
    writeln!(out, "<h1 class={class}>{title}</h1></header>\n<main>")?;
    for (number, report) in reports.iter().enumerate() {
        write_section(number, report, out)?;
    }
    writeln!(out, "</main></body></html>")
}

fn write_section(number: usize, report: &Report, out: &mut impl Write) -> Result<()> {
    let Report { table, findings } = report;
    let runs = count(table.runs.len(), "run");
    write!(
        out,
        "<section><h2>{}</h2><p class=quiet>{runs}",
        Escaped(&table.name)
    )?;
    if let Some((first, last)) = table.time_span() {
        write!(out, ", {} to {}", time_of(first), time_of(last))?;
    }
    writeln!(out, "</p>")?;

    let card = |(index, finding)| Card {
        id: format!("m{number}-{index}"),
        finding,
    };
    let mut cards: Vec<_> = findings.iter().enumerate().map(card).collect();
    // Metrics with regressions come first, and then those with other changes.
    cards.sort_by_key(|card| (!card.finding.regressed(), card.finding.changes.is_empty()));
    write_overview(table, &cards, out)?;
    writeln!(out, "{LEGEND}<div class=cards>")?;
    for card in &cards {
        write_card(table, card, out)?;
    }
    writeln!(out, "</div></section>")
}

/// Writes the table of all changes, if there are any.
fn write_overview(table: &Table, cards: &[Card], out: &mut impl Write) -> Result<()> {
    let mut rows = Vec::new();
    for card in cards {
        rows.extend(card.finding.changes.iter().map(|change| (card, change)));
    }
    if rows.is_empty() {
        return Ok(());
    }
    rows.sort_by_key(|(_, change)| !change.is_regression());
    write!(out, "{OVERVIEW_HEAD}")?;
    for (Card { id, finding }, change) in rows {
        let class = change.css_class();
        write!(
            out,
            "\n<tr><td><a href=#{id}>{}</a>",
            Escaped(&finding.metric.name)
        )?;
        write!(out, "<td class=\"number {class}\">{}", change.size())?;
        write!(out, "<td>{}", change.means())?;
        write!(
            out,
            "<td><code>{}</code>",
            Escaped(&table.runs[change.run].uuid)
        )?;
        write!(out, "<td>{}", badge(change))?;
        if change.tick.is_some() {
            write!(out, " <span class=quiet>a single tick</span>")?;
        }
    }
    writeln!(out, "</table></div>")
}

fn write_card(table: &Table, Card { id, finding }: &Card, out: &mut impl Write) -> Result<()> {
    let name = Escaped(&finding.metric.name);
    let class = if finding.regressed() {
        " class=regressed"
    } else {
        ""
    };
    write!(out, "<article id={id}{class}><h3>{name}</h3>")?;
    write!(out, "<p class=quiet>newest {}", finding.newest())?;
    for remark in finding.remarks() {
        write!(out, " · {remark}")?;
    }
    write!(out, "</p>")?;
    plot::write(table, finding, out)?;
    for change in &finding.changes {
        write_details(&table.runs[change.run], change, out)?;
    }
    writeln!(out, "</article>")
}

/// Writes a change's notes, and the fields of its first run.
fn write_details(run: &Run, change: &Change, out: &mut impl Write) -> Result<()> {
    let open = if change.is_regression() { " open" } else { "" };
    let class = change.css_class();
    write!(
        out,
        "<details{open}><summary><b class={class}>{}</b> ",
        change.size()
    )?;
    write!(out, "{} {}</summary>", change.means(), badge(change))?;
    for note in change.notes() {
        write!(out, "<p class=note>{}</p>", Escaped(&note))?;
    }
    let time = time_of(run);
    let fields = run.fields.iter().map(|(name, value)| (&**name, &**value));
    write!(out, "<dl>")?;
    for (name, value) in [("first run", &*run.uuid), ("time", &time)]
        .into_iter()
        .chain(fields)
    {
        if !value.is_empty() {
            write!(out, "<dt>{}<dd>{}", Escaped(name), Escaped(value))?;
        }
    }
    write!(out, "</dl></details>")
}

fn badge(change: &Change) -> String {
    format!(
        "<span class=\"badge {}\">{}</span>",
        change.css_class(),
        change.label()
    )
}

fn time_of(run: &Run) -> String {
    run.timestamp
        .map(|time| time.strftime("%Y-%m-%d %H:%M UTC").to_string())
        .unwrap_or_default()
}
