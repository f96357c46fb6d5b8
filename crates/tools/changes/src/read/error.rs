//! What can be wrong with the input, and where.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use plimsoll_config::text::DecodeError;

use super::hints::Decimal;
use super::limits::{MAX_BYTES, MAX_FOLDER_DEPTH};

const MAX_QUOTED_CHARS: usize = 60;

/// Input that can't be read. It prints as `FILE:LINE: PROBLEM`.
#[derive(Debug, thiserror::Error)]
#[error("{position}: {problem}")]
pub struct Error {
    position: Position,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    NotText(#[from] DecodeError),

    #[error("the input is over the limit of {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("folders nest deeper than the limit of {MAX_FOLDER_DEPTH}")]
    TooDeep,
    #[error("more {what} than the limit of {limit}")]
    TooMany { what: &'static str, limit: usize },
    #[error("{metric} is {value:e}, beyond the limit of 1e100")]
    ValueTooLarge { metric: Quoted, value: f64 },

    #[error("{metric} is {value}, but {earlier} for the same run {run} at {earlier_position}")]
    Contradiction {
        metric: Quoted,
        value: f64,
        earlier: f64,
        run: Quoted,
        earlier_position: Box<Position>,
    },
    #[error("this run has no timestamp, while {dated} has: their order is unknown")]
    MissingTimestamp { dated: Position },
    #[error(transparent)]
    Date(#[from] DateProblem),

    #[error("no header above this row names each of its columns")]
    NoHeader,
    #[error("a quote is opened here and not closed")]
    UnclosedQuote,
    #[error("two columns are named {0}")]
    DuplicateColumn(Quoted),
    #[error("{0}: is there a delimiter outside quotes?")]
    TooManyCells(CellCounts),
    #[error("{cell} in the column {column} {problem}")]
    Cell {
        cell: Quoted,
        column: Quoted,
        problem: CellProblem,
    },

    #[error("bad JSON: {}", without_position(.0))]
    Json(serde_json::Error),
    #[error("{metric} is {text} here, and a number in other runs")]
    TextInMetric { metric: Quoted, text: Quoted },
    #[error("this record is of a later version: read it with a later plimsoll")]
    LaterRecordVersion,
    #[error("this kube-burner document has no uuid")]
    NoUuid,
    #[error("{0} isn't a timestamp")]
    NotATimestamp(Quoted),
}

/// Why a cell in a column of times can't be read.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum DateProblem {
    #[error("{0} isn't a date such as 2025-07-01T12:00:00Z")]
    Unreadable(Quoted),
    #[error(
        "{cell} may begin with the day or with the {or}: give --dates day-first, month-first or \
         year-first"
    )]
    Ambiguous { cell: Quoted, or: &'static str },
}

/// Why a cell in a metric's column can't be read.
#[derive(Debug, thiserror::Error)]
pub(super) enum CellProblem {
    #[error("isn't a number: correct it, or empty the cell")]
    NotANumber,
    #[error("has another unit than the cells above it")]
    OtherUnit,
    #[error("doesn't fit a column whose numbers have a decimal {}", .0.name())]
    OtherDecimalMark(Decimal),
    #[error(
        "may have a decimal mark or set thousands apart: give --decimal point or --decimal comma"
    )]
    Ambiguous,
}

/// A row with another number of cells than its header.
#[derive(Debug, thiserror::Error)]
#[error("{cells} cells, but the header on line {header_line} has {header_cells}")]
pub(super) struct CellCounts {
    pub cells: usize,
    pub header_line: usize,
    pub header_cells: usize,
}

/// serde_json's message without its line and column, which count from the object's start and not
/// from the file's.
fn without_position(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let position = format!(" at line {} column {}", error.line(), error.column());
    message
        .strip_suffix(&position)
        .unwrap_or(&message)
        .to_owned()
}

/// A file, or one line of it. It is cheap to clone.
#[derive(Clone, Debug)]
pub(super) struct Position {
    pub file: Arc<Path>,
    pub line: Option<usize>,
}

impl Position {
    pub fn file(path: &Path) -> Self {
        Self {
            file: path.into(),
            line: None,
        }
    }

    /// A line of the same file.
    pub fn at(&self, line: usize) -> Self {
        Self {
            file: self.file.clone(),
            line: Some(line),
        }
    }

    pub fn error(&self, problem: impl Into<Problem>) -> Error {
        Error {
            position: self.clone(),
            problem: problem.into(),
        }
    }

    pub fn too_many(&self, what: &'static str, limit: usize) -> Error {
        self.error(Problem::TooMany { what, limit })
    }
}

impl fmt::Display for Position {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.file.display())?;
        match self.line {
            Some(line) => write!(out, ":{line}"),
            None => Ok(()),
        }
    }
}

/// A cell or a name, in quotes and short enough for a message.
#[derive(Debug, PartialEq)]
pub(super) struct Quoted(Box<str>);

pub(super) fn quote(text: &str) -> Quoted {
    let short: String = text.chars().take(MAX_QUOTED_CHARS).collect();
    let ellipsis = if short.len() < text.len() { "..." } else { "" };
    Quoted(format!("{short:?}{ellipsis}").into())
}

impl fmt::Display for Quoted {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}
