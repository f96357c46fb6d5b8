//! Text in columns, and times relative to now.

/// Aligns the rows below a heading. The last column isn't padded.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = std::iter::once(heading.map(String::from))
        .chain(rows)
        .collect();
    let widths: Vec<_> = (0..N)
        .map(|column| {
            rows.iter()
                .map(|row| row[column].chars().count())
                .max()
                .unwrap_or(0)
        })
        .collect();
    let line = |row: &[String; N]| {
        let cells: String = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        // A cell may quote a part's log, which can hold any character.
        cells.trim_end().replace(char::is_control, " ") + "\n"
    };
    rows.iter().map(line).collect()
}

/// A number of seconds from now, such as "in 3h" or "40s ago".
pub fn from_now(seconds: i64) -> String {
    let units = [(365 * 86_400, "y"), (86_400, "d"), (3600, "h"), (60, "m")];
    let (size, unit) = units
        .into_iter()
        .find(|(size, _)| seconds.abs() >= 2 * size)
        .unwrap_or((1, "s"));
    let count = seconds.abs() / size;
    if seconds < 0 {
        format!("{count}{unit} ago")
    } else {
        format!("in {count}{unit}")
    }
}
