//! Rows as lines of text: plain for a pipe, or with bars and fitted to a terminal.

use super::bar::{self, BOLD, DIM, Part, RED, YELLOW};
use super::gather::Frame;
use super::printable;
use super::row::Row;

const GAP: &str = "  ";
const BAR_WIDTHS: (usize, usize) = (10, 60);
/// The room to keep for bars, and how far names may be shortened for that. The first that fits is
/// taken.
const LAYOUTS: [(usize, usize); 3] = [(20, 32), (BAR_WIDTHS.0, 14), (0, 9)];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Columns {
    Nodes,
    Pods { namespace: bool, container: bool },
}

#[derive(Clone, Copy)]
pub struct Terminal {
    pub width: usize,
    /// `None` if the output may scroll.
    pub height: Option<usize>,
    pub colour: bool,
    pub unicode: bool,
}

impl Terminal {
    pub fn paint(self, style: &str, text: &str) -> String {
        if self.colour && !style.is_empty() && !text.is_empty() {
            format!("\x1b[{style}m{text}\x1b[0m")
        } else {
            text.into()
        }
    }
}

struct Column {
    /// The heading, then a text and a style for each row.
    cells: Vec<(String, &'static str)>,
    width: usize,
    is_name: bool,
}

impl Column {
    fn new(
        heading: &str,
        is_name: bool,
        cells: impl Iterator<Item = (Option<String>, &'static str)>,
    ) -> Self {
        let cells = cells.map(|(text, style)| (printable(text.as_deref().unwrap_or("-")), style));
        let cells: Vec<_> = [(heading.to_owned(), BOLD)]
            .into_iter()
            .chain(cells)
            .collect();
        Self {
            width: cells
                .iter()
                .map(|(text, _)| text.chars().count())
                .max()
                .unwrap_or(0),
            cells,
            is_name,
        }
    }

    fn cell(&self, line: usize) -> String {
        let (text, width) = (&self.cells[line].0, self.width);
        if self.is_name {
            format!("{:width$}", shorten(text, width))
        } else {
            format!("{text:>width$}")
        }
    }
}

fn columns(rows: &[Row], kind: Columns) -> Vec<Column> {
    let names = |heading, name: fn(&Row) -> Option<String>| {
        Column::new(heading, true, rows.iter().map(|row| (name(row), "")))
    };
    let figures = |heading, cell: fn(&Row) -> (Option<String>, &'static str)| {
        Column::new(heading, false, rows.iter().map(cell))
    };
    let mut columns = Vec::new();
    match kind {
        Columns::Nodes => columns.push(names("NODE", |row| Some(row.node.clone()))),
        Columns::Pods {
            namespace,
            container,
        } => {
            columns.extend(namespace.then(|| names("NAMESPACE", |row| row.namespace.clone())));
            columns.push(names("POD", |row| row.pod.clone()));
            columns.extend(container.then(|| names("CONTAINER", |row| row.container.clone())));
        }
    }
    columns.extend([
        figures("CPU", |row| {
            (
                row.cpu_nano_cores
                    .map(|nanocores| format!("{}m", nanocores.div_ceil(1_000_000))),
                "",
            )
        }),
        figures("THROTTLED", |row| {
            (
                row.throttled_ratio
                    .map(|ratio| format!("{:.0}%", ratio * 100.0)),
                alarm(row.throttled_ratio, 0.05, 0.25),
            )
        }),
        figures("HELD", |row| {
            let share = row
                .held_bytes
                .zip(row.limit_bytes)
                .map(|(held, limit)| held as f64 / limit as f64);
            (
                row.held().map(|held| bound(row, "<=") + &size(held)),
                alarm(share, 0.8, 0.95),
            )
        }),
        figures("RECLAIMABLE", |row| {
            (
                row.reclaimable()
                    .map(|bytes| bound(row, ">=") + &size(bytes)),
                "",
            )
        }),
        figures(
            if kind == Columns::Nodes {
                "CAPACITY"
            } else {
                "LIMIT"
            },
            |row| (row.limit_bytes.map(size), ""),
        ),
    ]);
    columns
}

pub fn plain(rows: &[Row], kind: Columns) -> Vec<String> {
    let columns = columns(rows, kind);
    let line = |line| {
        columns
            .iter()
            .map(|column| column.cell(line))
            .collect::<Vec<_>>()
            .join(GAP)
    };
    (0..=rows.len())
        .filter(|_| !rows.is_empty())
        .map(line)
        .collect()
}

/// No line is wider than the terminal, and the cursor's line stays free below them.
pub fn draw(Frame { rows, notes }: &Frame, kind: Columns, terminal: Terminal) -> Vec<String> {
    let mut notes: Vec<_> = notes
        .iter()
        .flat_map(|note| wrap(&printable(note), terminal.width))
        .collect();
    let room = terminal
        .height
        .map_or(usize::MAX, |height| height.saturating_sub(1));
    notes.truncate(room / 2);
    if rows.is_empty() {
        return notes;
    }
    let mut columns = columns(rows, kind);
    let bar_width = fit(&mut columns, terminal.width);
    let largest = rows.iter().map(bar::total).max().unwrap_or(0);
    let line = |line: usize| {
        let mut cells: Vec<_> = columns
            .iter()
            .map(|column| terminal.paint(column.cells[line].1, &column.cell(line)))
            .collect();
        cells.extend(bar_width.map(
            |width| match line.checked_sub(1).map(|index| &rows[index]) {
                None => terminal.paint(BOLD, "MEMORY"),
                Some(row) if kind == Columns::Nodes => bar::draw(
                    row,
                    row.limit_bytes.unwrap_or(largest),
                    width,
                    true,
                    terminal,
                ),
                Some(row) => bar::draw(row, largest, width, false, terminal),
            },
        ));
        cells.join(GAP).trim_end().to_owned()
    };
    let mut footer = Vec::from_iter(
        bar_width.map(|_| legend(rows, (kind != Columns::Nodes).then_some(largest), terminal)),
    );
    footer.extend(notes.iter().map(|note| terminal.paint(DIM, note)));
    let room_for_rows = room.saturating_sub(1 + footer.len());
    let shown = if rows.len() <= room_for_rows {
        rows.len()
    } else {
        room_for_rows.saturating_sub(1)
    };
    let more = (shown < rows.len())
        .then(|| shorten(&format!("and {} more", rows.len() - shown), terminal.width));
    (0..=shown)
        .map(line)
        .chain(more)
        .chain(footer)
        .take(room)
        .collect()
}

/// Shortens names, and as a last resort drops columns, until they fit. Returns the width that is
/// left for bars.
fn fit(columns: &mut Vec<Column>, width: usize) -> Option<usize> {
    let used = |columns: &[Column]| {
        columns
            .iter()
            .map(|column| column.width + GAP.len())
            .sum::<usize>()
    };
    let natural: Vec<_> = columns.iter().map(|column| column.width).collect();
    for (bar, shortest) in LAYOUTS {
        let room = if bar == 0 {
            width + GAP.len()
        } else {
            width.saturating_sub(bar)
        };
        columns
            .iter_mut()
            .zip(&natural)
            .for_each(|(column, &width)| column.width = width);
        while used(columns) > room {
            let names = columns
                .iter_mut()
                .filter(|column| column.is_name && column.width > shortest);
            let Some(longest) = names.max_by_key(|column| column.width) else {
                break;
            };
            longest.width -= 1;
        }
        if used(columns) <= room {
            break;
        }
    }
    let bar = width
        .checked_sub(used(columns))
        .filter(|&left| left >= BAR_WIDTHS.0);
    while used(columns) > width + GAP.len() {
        columns.pop();
    }
    bar.map(|left| left.min(BAR_WIDTHS.1))
}

/// `scale` is what a whole bar stands for, if that is the same in every row.
fn legend(rows: &[Row], scale: Option<u64>, terminal: Terminal) -> String {
    let is_drawn = |part: &Part| {
        rows.iter()
            .any(|row| row.held().is_some() && Part::first_of(row) == *part)
    };
    let parts = [Part::Held, Part::Unsplit]
        .into_iter()
        .filter(is_drawn)
        .chain([Part::Reclaimable]);
    let parts = parts.chain(scale.is_none().then_some(Part::Free));
    let mut keys: Vec<_> = parts
        .map(|part| format!("{} {}", part.draw(1, terminal), part.name()))
        .collect();
    keys.extend(scale.map(|bytes| format!("full bar: {}", size(bytes))));
    keys.join(GAP)
}

fn alarm(share: Option<f64>, high: f64, too_high: f64) -> &'static str {
    match share {
        Some(share) if share >= too_high => RED,
        Some(share) if share >= high => YELLOW,
        _ => "",
    }
}

fn bound(row: &Row, sign: &str) -> String {
    if row.is_unsplit() {
        sign.into()
    } else {
        String::new()
    }
}

/// Always in MiB, so that a column can be compared by eye and by `sort -n`.
fn size(bytes: u64) -> String {
    let mib = bytes as f64 / f64::from(1 << 20);
    format!("{mib:.*}Mi", usize::from(mib < 9.95))
}

/// Cuts from the middle, since replicas differ only in how their names end.
fn shorten(text: &str, width: usize) -> String {
    let all: Vec<_> = text.chars().collect();
    if all.len() <= width {
        return text.into();
    }
    let (start, end) = (width.saturating_sub(1) / 2, width / 2);
    all[..start]
        .iter()
        .chain(&['~'])
        .chain(&all[all.len() - end..])
        .collect()
}

fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < width => {
                *line += &format!(" {word}")
            }
            _ => lines.extend(
                word.chars()
                    .collect::<Vec<_>>()
                    .chunks(width)
                    .map(String::from_iter),
            ),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    const PODS: Columns = Columns::Pods {
        namespace: false,
        container: false,
    };
    const TERMINAL: Terminal = Terminal {
        width: 70,
        height: None,
        colour: false,
        unicode: true,
    };

    fn row(name: &str, held: u64, reclaimable: u64) -> Row {
        let (held_bytes, reclaimable_bytes) = (Some(held << 20), Some(reclaimable << 20));
        Row {
            pod: Some(name.into()),
            cpu_nano_cores: Some(1),
            held_bytes,
            reclaimable_bytes,
            ..Row::default()
        }
    }

    #[test]
    fn bars_share_a_scale_and_bounds_are_marked() {
        let kubelet = Row {
            held_bytes: None,
            working_set_bytes: Some(100 << 20),
            ..row("c", 0, 50)
        };
        let frame = Frame {
            rows: vec![row("a", 50, 150), row("b", 2, 0), kubelet],
            notes: Vec::new(),
        };
        let expected = [
            "POD  CPU  THROTTLED     HELD  RECLAIMABLE  LIMIT  MEMORY",
            "a     1m          -     50Mi        150Mi      -  █████░░░░░░░░░░░░░░░",
            "b     1m          -    2.0Mi        0.0Mi      -",
            "c     1m          -  <=100Mi       >=50Mi      -  ▓▓▓▓▓▓▓▓▓▓░░░░░",
            "█ held  ▓ working set  ░ reclaimable  full bar: 200Mi",
        ];
        assert_eq!(draw(&frame, PODS, TERMINAL), expected);
        assert_eq!(
            plain(&frame.rows, PODS)[1],
            "a     1m          -     50Mi        150Mi      -"
        );
    }

    #[test]
    fn nothing_overflows_or_steers_a_terminal_of_any_size() {
        let rows = (0..30)
            .map(|n| row(&format!("{}\x1b[2J-{n}", "long".repeat(15)), n, 1000))
            .collect();
        let frame = Frame {
            rows,
            notes: vec![format!("a note\n with a {}", "word".repeat(30))],
        };
        for (width, height) in
            (1..200).flat_map(|width| [1, 2, 5, 24, 50].map(|height| (width, height)))
        {
            let lines = draw(
                &frame,
                PODS,
                Terminal {
                    width,
                    height: Some(height),
                    ..TERMINAL
                },
            );
            assert!(lines.len() < height, "{lines:#?}");
            assert!(
                lines
                    .iter()
                    .all(|line| line.chars().count() <= width && !line.contains(char::is_control)),
                "{lines:#?}"
            );
        }
        let lines = draw(
            &frame,
            PODS,
            Terminal {
                width: 80,
                height: Some(24),
                ..TERMINAL
            },
        );
        assert!(
            lines[1].contains('~') && lines[1].contains("-0 ") && lines[1].ends_with('░'),
            "{lines:#?}"
        );
        assert!(lines.contains(&"and 13 more".into()), "{lines:#?}");
    }
}
