//! Reads files and folders into tables of runs.
//!
//! A file's content, not its name, decides whether `json/` or `csv/` reads it. Both hand their runs
//! to the `collector/`, which groups them into tables and orders them by time. `numbers.rs`,
//! `dates/` and `role.rs` understand cells and column names as people write them.
//!
//! Nothing is guessed in silence. What could be read in two ways is an error that names the option
//! that settles it.

mod collector;
mod csv;
mod dates;
mod error;
mod hints;
mod json;
mod limits;
mod numbers;
mod role;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use plimsoll_config::text;

use self::collector::Collector;
pub use self::error::Error;
use self::error::{Position, Problem};
pub use self::hints::{DateOrder, Decimal, Hints};
use self::json::kube_burner;
use self::limits::MAX_FOLDER_DEPTH;
pub use self::limits::{MAX_BYTES, MAX_RUNS};
use crate::table::Table;

/// Reads any number of files, and then gives the tables of all their runs.
pub struct Reader {
    hints: Hints,
    bytes_left: u64,
    collector: Collector,
    kube_burner: kube_burner::Runs,
}

impl Reader {
    pub fn new(hints: Hints) -> Self {
        Self {
            hints,
            bytes_left: MAX_BYTES,
            collector: Collector::default(),
            kube_burner: kube_burner::Runs::default(),
        }
    }

    /// Reads a file of any format, or a folder that has kube-burner's results somewhere below it.
    pub fn path(&mut self, path: &Path) -> Result<(), Error> {
        if !path.is_dir() {
            let bytes = self.read_file(path)?;
            return self.bytes(path, &bytes);
        }
        let bytes_left = self.bytes_left;
        self.folder(path, 0)?;
        if self.bytes_left == bytes_left {
            let warning = "holds none of kube-burner's .json files";
            self.collector.warn(&Position::file(path), warning);
        }
        Ok(())
    }

    /// Reads a file's content. `path` is for messages, and for the table's name.
    pub fn bytes(&mut self, path: &Path, bytes: &[u8]) -> Result<(), Error> {
        let file = Position::file(path);
        let text = decode(&file, bytes)?;
        if json::is_json(&text) {
            json::read(
                &file,
                &text,
                self.hints,
                &mut self.collector,
                &mut self.kube_burner,
            )
        } else {
            csv::read(&file, &text, self.hints, &mut self.collector)
        }
    }

    /// Returns the tables that have metrics, and warnings about what was left out.
    pub fn finish(mut self) -> Result<(Vec<Table>, Vec<String>), Error> {
        self.kube_burner.finish(&mut self.collector)?;
        self.collector.finish(self.hints)
    }

    fn folder(&mut self, path: &Path, depth: usize) -> Result<(), Error> {
        if depth > MAX_FOLDER_DEPTH {
            return Err(Position::file(path).error(Problem::TooDeep));
        }
        for entry in sorted_entries(path).map_err(|error| Position::file(path).error(error))? {
            let name = entry.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with('.') {
                continue;
            }
            if entry.is_dir() {
                self.folder(&entry, depth + 1)?;
            } else if entry.is_file() && kube_burner::is_wanted(&name) {
                let bytes = self.read_file(&entry)?;
                let file = Position::file(&entry);
                let text = decode(&file, &bytes)?;
                json::read_kube_burner(&file, &text, &mut self.collector, &mut self.kube_burner)?;
            }
        }
        Ok(())
    }

    /// Reads a file or a pipe, and counts it against the limit on all input.
    fn read_file(&mut self, path: &Path) -> Result<Vec<u8>, Error> {
        let bytes = read_at_most(path, self.bytes_left);
        let bytes = bytes.map_err(|problem| Position::file(path).error(problem))?;
        self.bytes_left -= bytes.len() as u64;
        Ok(bytes)
    }
}

fn read_at_most(path: &Path, limit: u64) -> Result<Vec<u8>, Problem> {
    let file = File::open(path)?;
    if file.metadata()?.len() > limit {
        return Err(Problem::TooLarge);
    }
    // A pipe has no size until it is read.
    let mut bytes = Vec::new();
    if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(Problem::TooLarge);
    }
    Ok(bytes)
}

fn decode<'a>(file: &Position, bytes: &'a [u8]) -> Result<std::borrow::Cow<'a, str>, Error> {
    text::decode(bytes).map_err(|error| file.at(error.line() as usize).error(error))
}

fn sorted_entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder)? {
        entries.push(entry?.path());
    }
    entries.sort();
    Ok(entries)
}
