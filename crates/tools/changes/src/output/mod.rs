//! Writes the reports: text for a terminal, JSON and JUnit for programs that read Orion's output,
//! and HTML for a browser.

mod describe;
mod escape;
mod html;
mod json;
mod junit;
mod plot;
mod text;

use std::io::{self, Write};

use crate::findings::Report;

/// The value of `--output`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Text,
    Json,
    Junit,
    Html,
}

impl Format {
    pub fn write(self, reports: &[Report], out: &mut dyn Write) -> io::Result<()> {
        let mut out = io::BufWriter::with_capacity(1 << 16, out);
        match self {
            Self::Text => text::write(reports, &mut out),
            Self::Json => json::write(reports, &mut out),
            Self::Junit => junit::write(reports, &mut out),
            Self::Html => html::write(reports, &mut out),
        }?;
        out.flush()
    }
}
