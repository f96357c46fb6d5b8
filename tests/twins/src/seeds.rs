//! Chooses the seeds of a run. Each case has one, and nothing else decides what is in it.

use std::ops::Range;

/// The seeds from 0 in a quick run, and fresh ones in a long run. `PLIMSOLL_TEST_SEED` sets the
/// first seed instead, and `PLIMSOLL_TEST_CASES` their number.
pub fn choose(quick: u64, long: u64) -> Range<u64> {
    let (first, count) = if plimsoll_harness::long() {
        (fastrand::u64(..1_000_000_000), long)
    } else {
        (0, quick)
    };
    let first = number("PLIMSOLL_TEST_SEED").unwrap_or(first);
    let count = number("PLIMSOLL_TEST_CASES").unwrap_or(count);
    eprintln!("Playing PLIMSOLL_TEST_SEED={first} PLIMSOLL_TEST_CASES={count}");
    first..first + count
}

/// The number in an environment variable, if that is set.
pub fn number(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    let number = text.parse();
    Some(number.unwrap_or_else(|_| panic!("{variable} is {text:?}, not a number")))
}
