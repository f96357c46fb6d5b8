//! Messages for the user, on standard error.

use std::io::{Write, stderr};

/// Prints a line. Unlike `eprintln!`, it doesn't panic if the terminal has hung up, so the clean-up
/// still runs.
pub fn say(line: &str) {
    _ = writeln!(stderr(), "{line}");
}
