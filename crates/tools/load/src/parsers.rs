//! Parsers for the options of `plimsoll load` that are more than a whole number. clap prints their
//! errors after the option's name.

use clap::ValueEnum;

use crate::usage::MeasuredPart;

pub const MAX_NAME_LENGTH: usize = 63;

/// Reads `KEY=VALUE`.
pub fn key_value(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
        _ => Err("expected KEY=VALUE"),
    }
}

/// Reads `PART=URL`, and returns the URL without any final `/metrics`.
pub fn metrics_url(text: &str) -> Result<(MeasuredPart, String), &'static str> {
    let (part, url) = text.split_once('=').ok_or("expected PART=URL")?;
    let part = MeasuredPart::from_str(part, false)
        .map_err(|_| "the parts are apiserver, etcd, scheduler, controllers and node")?;
    if !matches!(url.split_once("://"), Some(("http" | "https", _))) {
        return Err("expected a URL that begins with http:// or https://");
    }
    let base = url.trim_end_matches('/').trim_end_matches("/metrics");
    Ok((part, base.into()))
}

/// Reads a workload's name, which must be safe as part of a file's name.
pub fn workload_name(text: &str) -> Result<String, &'static str> {
    if !(1..=MAX_NAME_LENGTH).contains(&text.len()) || !text.chars().all(is_name_character) {
        return Err("expected up to 63 letters, digits, dashes, dots and underscores");
    }
    Ok(text.into())
}

pub fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-._".contains(c)
}

/// Reads a number of requests in a second.
pub fn rate(text: &str) -> Result<f64, &'static str> {
    match text.parse() {
        Ok(rate @ 0.001..=1e6) => Ok(rate),
        _ => Err("expected a number from 0.001 to 1000000"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_that_give_no_interval_are_refused() {
        assert_eq!(rate("0.5"), Ok(0.5));
        for text in ["0", "-1", "NaN", "inf", "1e-300", "fast"] {
            assert!(rate(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_label_splits_at_its_first_equals_sign() {
        assert_eq!(
            key_value("url=https://ci?a=b"),
            Ok(("url".into(), "https://ci?a=b".into()))
        );
        assert!(key_value("=x").is_err() && key_value("x").is_err());
    }
}
