//! Reads the flags that say how often something is done.

use std::time::Duration;

use plimsoll_config::duration::{DurationError, parse_non_negative};

#[derive(Debug, thiserror::Error)]
pub enum PeriodError {
    #[error(transparent)]
    Malformed(#[from] DurationError),
    #[error("{0} is shorter than 100ms")]
    TooShort(String),
}

pub fn period(text: &str) -> Result<Duration, PeriodError> {
    match parse_non_negative(text)? {
        period if period.as_millis() >= 100 => Ok(period),
        _ => Err(PeriodError::TooShort(text.into())),
    }
}
