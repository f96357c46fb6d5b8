//! The report for a browser: one file, with no script and nothing to fetch.

use std::io::{Result, Write};

use super::{
    plot,
    words::{Escaped, count, headline},
};
use crate::{Change, Finding, Report, Run, Table};

const LEGEND: &str = "<p class=legend><span class=run>a run</span><span class=outlier>an \
                      outlier</span><span class=fit>a segment's mean or trend</span><span \
                      class=bad>a regression</span><span class=other>another change</span></p>";

pub fn write(reports: &[Report], out: &mut impl Write) -> Result<()> {
    let title = headline(reports);
    let mood = if reports.iter().any(|report| report.regressions() > 0) {
        "bad"
    } else {
        "good"
    };
    write!(
        out,
        "<!doctype html>\n<html lang=en><head><meta charset=utf-8><meta name=viewport \
         content=\"width=device-width,initial-scale=1\"><meta http-equiv=Content-Security-Policy \
         content=\"default-src 'none'; style-src \
         'unsafe-inline'\"><title>{title}</title>\n<style>\n{}</style></head>\n<body><header><p \
         class=brand>plimsoll changes</p><h1 class={mood}>{title}</h1></header>\n<main>\n",
        include_str!("report.css")
    )?;
    for (number, Report { table, findings }) in reports.iter().enumerate() {
        write!(
            out,
            "<section><h2>{}</h2><p class=quiet>{}",
            Escaped(&table.name),
            count(table.runs.len(), "run")
        )?;
        if let Some((first, last)) = table
            .runs
            .first()
            .zip(table.runs.last())
            .filter(|it| it.0.timestamp.is_some())
        {
            write!(out, ", {} to {}", when(first), when(last))?;
        }
        writeln!(out, "</p>")?;
        let mut ordered: Vec<_> = findings
            .iter()
            .enumerate()
            .map(|(at, it)| (format!("m{number}-{at}"), it))
            .collect();
        ordered.sort_by_key(|(_, finding)| (!finding.regressed(), finding.changes.is_empty()));
        overview(table, &ordered, out)?;
        writeln!(out, "{LEGEND}<div class=cards>")?;
        for (id, finding) in &ordered {
            card(table, id, finding, out)?;
        }
        writeln!(out, "</div></section>")?;
    }
    writeln!(out, "</main></body></html>")
}

fn overview(table: &Table, findings: &[(String, &Finding)], out: &mut impl Write) -> Result<()> {
    let mut rows: Vec<_> = findings
        .iter()
        .flat_map(|(id, it)| it.changes.iter().map(move |change| (id, it, change)))
        .collect();
    rows.sort_by_key(|(_, _, change)| !change.is_regression());
    if rows.is_empty() {
        return Ok(());
    }
    write!(
        out,
        "<div class=scroll><table><tr><th>Metric<th class=number>Change<th>Mean<th>First \
         run<th>Verdict"
    )?;
    for (id, finding, change) in rows {
        let (name, run, mood) = (
            Escaped(&finding.metric.name),
            &table.runs[change.run],
            plot::mood(change),
        );
        write!(
            out,
            "\n<tr><td><a href=#{id}>{name}</a><td class=\"number {mood}\">{}",
            change.size()
        )?;
        write!(
            out,
            "<td>{}<td><code>{}</code>",
            change.means(),
            Escaped(&run.uuid)
        )?;
        let tick = if change.tick.is_some() {
            " <span class=quiet>a single tick</span>"
        } else {
            ""
        };
        write!(
            out,
            "<td><span class=\"badge {mood}\">{}</span>{tick}",
            change.label()
        )?;
    }
    writeln!(out, "</table></div>")
}

fn card(table: &Table, id: &str, finding: &Finding, out: &mut impl Write) -> Result<()> {
    let remarks = [format!("newest {}", finding.newest())]
        .into_iter()
        .chain(finding.remarks());
    let (name, remarks) = (
        Escaped(&finding.metric.name),
        remarks.collect::<Vec<_>>().join(" · "),
    );
    let class = if finding.regressed() {
        " class=regressed"
    } else {
        ""
    };
    write!(
        out,
        "<article id={id}{class}><h3>{name}</h3><p class=quiet>{remarks}</p>"
    )?;
    plot::write(table, finding, out)?;
    for change in &finding.changes {
        details(&table.runs[change.run], change, out)?;
    }
    writeln!(out, "</article>")
}

fn details(run: &Run, change: &Change, out: &mut impl Write) -> Result<()> {
    let (mood, label) = (plot::mood(change), change.label());
    let open = if change.is_regression() { " open" } else { "" };
    write!(
        out,
        "<details{open}><summary><b class={mood}>{}</b> {} ",
        change.size(),
        change.means()
    )?;
    write!(out, "<span class=\"badge {mood}\">{label}</span></summary>")?;
    for note in change.notes() {
        write!(out, "<p class=note>{}</p>", Escaped(&note))?;
    }
    let time = when(run);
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

fn when(run: &Run) -> String {
    run.timestamp
        .map(|time| time.strftime("%Y-%m-%d %H:%M UTC").to_string())
        .unwrap_or_default()
}
