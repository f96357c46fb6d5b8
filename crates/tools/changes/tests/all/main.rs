//! The library as the command uses it: files in, reports out.
#![cfg(test)]

mod detection;
mod guesses;
mod noise;
mod properties;
mod reading;
mod reports;

use plimsoll_changes::{
    Table,
    read::{Hints, Reader},
};

/// The tables and the warnings, or the error.
fn read_with(bytes: impl AsRef<[u8]>, hints: Hints) -> Result<(Vec<Table>, Vec<String>), String> {
    let mut reader = Reader::new(hints);
    reader
        .bytes("runs.txt".as_ref(), bytes.as_ref())
        .and_then(|()| reader.finish())
        .map_err(|error| error.to_string())
}

#[track_caller]
fn table(bytes: impl AsRef<[u8]>) -> Table {
    let (mut tables, _) = read_with(bytes, Hints::default()).unwrap();
    assert_eq!(tables.len(), 1);
    tables.remove(0)
}
