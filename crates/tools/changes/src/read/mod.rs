//! From files and folders to tables of runs.

mod burner;
mod collector;
mod dates;
mod flat;
mod json;
mod layout;
mod numbers;
mod order;
mod role;
mod sheet;
mod tidy;

use std::{
    fs::{self, File},
    io::Read,
    path::Path,
    rc::Rc,
};

use collector::Collector;
pub use dates::DateOrder;
pub use numbers::Decimal;
use role::Role;

use crate::Table;

/// Of all input together.
pub const MAX_BYTES: u64 = 128 << 20;
pub const MAX_RUNS: usize = 100_000;
/// Of one table.
pub const MAX_COLUMNS: usize = 10_000;
/// The names of text that is carried along, in one table.
pub const MAX_FIELDS: usize = 200;
/// In one JSON file. kube-burner writes many for one run.
pub const MAX_OBJECTS: usize = 1_000_000;
/// Runs times metrics, since a gap takes as much memory as a value.
pub const MAX_CELLS: usize = 20_000_000;
const MAX_FOLDER_DEPTH: usize = 8;
const MOST_WARNINGS: usize = 20;

/// Settles what a file leaves open.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hints {
    pub decimal: Option<Decimal>,
    pub dates: Option<DateOrder>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

#[derive(Clone, Debug)]
struct Place {
    file: Rc<Path>,
    line: Option<usize>,
}

impl Place {
    fn at(&self, line: usize) -> Self {
        Self {
            file: self.file.clone(),
            line: Some(line),
        }
    }

    fn error(&self, message: impl std::fmt::Display) -> Error {
        Error(format!("{self}: {message}"))
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}", self.file.display())?;
        self.line.map_or(Ok(()), |line| write!(out, ":{line}"))
    }
}

pub struct Reader {
    hints: Hints,
    room: u64,
    collector: Collector,
}

impl Reader {
    pub fn new(hints: Hints) -> Self {
        Self {
            hints,
            room: MAX_BYTES,
            collector: Collector::default(),
        }
    }

    /// A file, whose content tells its format, or a folder with kube-burner's results somewhere
    /// below it.
    pub fn path(&mut self, path: &Path) -> Result<(), Error> {
        if !path.is_dir() {
            return self.file(path, false);
        }
        let before = self.room;
        self.folder(path, 0)?;
        if self.room == before {
            self.collector
                .warn(&whole(path), "holds none of kube-burner's .json files");
        }
        Ok(())
    }

    /// A file's content. `path` is for messages and for the table's name.
    pub fn bytes(&mut self, path: &Path, bytes: &[u8]) -> Result<(), Error> {
        self.content(&whole(path), bytes, false)
    }

    /// The tables that have metrics, and warnings about what was passed over.
    pub fn finish(self) -> Result<(Vec<Table>, Vec<String>), Error> {
        self.collector.finish(self.hints)
    }

    fn folder(&mut self, path: &Path, depth: usize) -> Result<(), Error> {
        if depth > MAX_FOLDER_DEPTH {
            return Err(whole(path).error(format!(
                "folders nest deeper than the limit of {MAX_FOLDER_DEPTH}"
            )));
        }
        let listed =
            fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut entries: Vec<_> = listed.map_err(|error| whole(path).error(error))?;
        entries.sort();
        for entry in entries {
            let name = entry.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with('.') {
            } else if entry.is_dir() {
                self.folder(&entry, depth + 1)?;
            } else if entry.is_file() && burner::is_wanted(&name) {
                self.file(&entry, true)?;
            }
        }
        Ok(())
    }

    fn file(&mut self, path: &Path, only_burner: bool) -> Result<(), Error> {
        let (place, mut bytes) = (whole(path), Vec::new());
        let mut read = || {
            let file = File::open(path)?;
            // A pipe has no size until it is read.
            let size = file.metadata()?.len();
            if size > self.room {
                Ok(size)
            } else {
                file.take(self.room + 1)
                    .read_to_end(&mut bytes)
                    .map(|n| n as u64)
            }
        };
        let left = self
            .room
            .checked_sub(read().map_err(|error| place.error(error))?);
        self.room = left.ok_or_else(|| {
            place.error(format!(
                "the input is over the limit of {} MiB",
                MAX_BYTES >> 20
            ))
        })?;
        self.content(&place, &bytes, only_burner)
    }

    fn content(&mut self, place: &Place, bytes: &[u8], only_burner: bool) -> Result<(), Error> {
        let (mut text, _, damaged) = encoding_rs::UTF_8.decode(bytes);
        if damaged {
            // What Excel saves by default in much of the world. Numbers and dates are the same in
            // any such code page.
            text = encoding_rs::WINDOWS_1252.decode(bytes).0;
            self.collector
                .warn(place, "it isn't UTF-8, so names were read as Windows-1252");
        }
        if let Some((before, _)) = text.split_once('\0') {
            let place = place.at(1 + before.matches('\n').count());
            return Err(place
                .error("a zero byte shows that this isn't text: save it as CSV or JSON in UTF-8"));
        }
        let text = text.trim_start_matches('\u{feff}');
        if only_burner || json::is_json(text) {
            json::read(place, text, self.hints, only_burner, &mut self.collector)
        } else {
            sheet::read(place, text, self.hints, &mut self.collector)
        }
    }
}

fn whole(path: &Path) -> Place {
    Place {
        file: path.into(),
        line: None,
    }
}

/// A cell or a name, short enough for a message.
fn quote(text: &str) -> String {
    let short: String = text.chars().take(60).collect();
    format!(
        "{short:?}{}",
        if short.len() < text.len() { "..." } else { "" }
    )
}
