//! The reports: for a terminal, for programs that read Orion's, and for a browser.

mod html;
mod json;
mod junit;
mod plot;
mod text;
mod words;

use std::io::{self, Write};

use crate::Report;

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
