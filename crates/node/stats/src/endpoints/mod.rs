//! Formats the bodies of `/stats/summary` and the `/metrics` endpoints, one file for each.
//!
//! Each `write` function returns `None` if the client has stopped reading.

pub mod agent;
pub mod cadvisor;
pub mod probes;
pub mod resource;
pub mod summary;
mod writer;

use std::fmt::{self, Display};

pub use writer::BodyWriter;

/// The value of a Prometheus sample.
#[derive(Clone, Copy)]
enum SampleValue {
    Count(u64),
    /// Nanoseconds, which are written as seconds without rounding.
    Nanos(u64),
}

impl Display for SampleValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => count.fmt(f),
            Self::Nanos(nanos) => {
                write!(f, "{}.{:09}", nanos / 1_000_000_000, nanos % 1_000_000_000)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn nanoseconds_are_written_as_exact_seconds() {
        assert_eq!(
            super::SampleValue::Nanos(1_000_000_002).to_string(),
            "1.000000002"
        );
    }
}
