//! The limits on the input. `docs/changes.md` lists them for users.

/// The size of all input together.
pub const MAX_BYTES: u64 = 128 << 20;
pub const MAX_RUNS: usize = 100_000;
/// The metrics of one table, or the columns of one CSV file.
pub const MAX_COLUMNS: usize = 10_000;
/// The different text fields of one table.
pub const MAX_FIELDS: usize = 200;
/// The objects in one JSON file. kube-burner writes many for one run.
pub const MAX_OBJECTS: usize = 1_000_000;
/// Runs times metrics, since a gap takes as much memory as a value.
pub const MAX_CELLS: usize = 20_000_000;
pub const MAX_FOLDER_DEPTH: usize = 8;
/// Larger values could overflow when they are squared and summed.
pub const MAX_VALUE: f64 = 1e100;
