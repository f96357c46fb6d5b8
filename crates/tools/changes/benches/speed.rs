//! 1,000 metrics of 1,000 runs, from a file's bytes to the finished report. A third have a step,
//! and a third a trend.

use std::{fmt::Write, path::Path};

use plimsoll_changes::{Criteria, output::Format, read::Reader};

#[path = "../tests/all/noise.rs"]
mod noise;

const SIZE: usize = 1000;
const FORMATS: [Format; 4] = [Format::Text, Format::Json, Format::Junit, Format::Html];

fn main() {
    divan::main();
}

fn rows(cell: impl Fn(&mut String, usize, f64) -> std::fmt::Result) -> Vec<String> {
    let mut noise = noise::Noise(1);
    let row = |run: usize| {
        let mut text = String::new();
        for (metric, value) in noise.series(SIZE).into_iter().enumerate() {
            let rise = [
                0.0,
                if run > metric { 20.0 } else { 0.0 },
                run as f64 / 50.0,
            ][metric % 3];
            _ = cell(&mut text, metric, value + rise);
        }
        text
    };
    (0..SIZE).map(row).collect()
}

#[divan::bench(args = FORMATS, sample_count = 5)]
fn csv(bencher: divan::Bencher, format: Format) {
    let header: String = (0..SIZE)
        .map(|metric| format!(",metric_{metric}"))
        .collect();
    let rows = rows(|text, _, value| write!(text, ",{value:.4}"));
    let rows: String = rows
        .iter()
        .enumerate()
        .map(|(run, cells)| format!("{run}{cells}\n"))
        .collect();
    measure(bencher, &format!("timestamp{header}\n{rows}"), format);
}

#[divan::bench(sample_count = 5)]
fn json_lines(bencher: divan::Bencher) {
    let rows = rows(|text, metric, value| write!(text, ",\"metric_{metric}\":{value:.4}"));
    let line = |(run, cells)| format!("{{\"timestamp\":{run}{cells}}}\n");
    measure(
        bencher,
        &rows.iter().enumerate().map(line).collect::<String>(),
        Format::Text,
    );
}

fn measure(bencher: divan::Bencher, file: &str, format: Format) {
    bencher.bench(|| {
        let mut reader = Reader::new(Default::default());
        reader
            .bytes(Path::new("runs"), file.as_bytes())
            .expect("the file is sound");
        let (tables, _) = reader.finish().expect("the file is sound");
        format
            .write(
                &[Criteria::default().evaluate(&tables[0])],
                &mut std::io::sink(),
            )
            .expect("a sink takes all");
    });
}
