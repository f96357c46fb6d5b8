//! The values of `plimsoll load`'s options that are more than a whole number.

use clap::ValueEnum;

use super::usage::Part;

pub fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text
        .split_once('=')
        .filter(|(key, _)| !key.is_empty())
        .ok_or("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

pub fn metrics(text: &str) -> Result<(Part, String), &'static str> {
    let (part, url) = text.split_once('=').ok_or("expected PART=URL")?;
    let part = Part::from_str(part, false)
        .map_err(|_| "the parts are apiserver, etcd, scheduler, controllers and node")?;
    match url.split_once("://") {
        Some(("http" | "https", _)) => Ok((
            part,
            url.trim_end_matches('/')
                .trim_end_matches("/metrics")
                .into(),
        )),
        _ => Err("expected a URL that begins with http:// or https://"),
    }
}

/// It goes into a file's name.
pub fn name(text: &str) -> Result<String, &'static str> {
    let fits = (1..=63).contains(&text.len()) && text.chars().all(fits_name);
    fits.then(|| text.into())
        .ok_or("expected up to 63 letters, digits, dashes, dots and underscores")
}

pub fn fits_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-._".contains(c)
}

pub fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|rate| (0.001..=1e6).contains(rate))
        .ok_or("expected a number from 0.001 to 1000000")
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
            label("url=https://ci?a=b"),
            Ok(("url".into(), "https://ci?a=b".into()))
        );
        assert!(label("=x").is_err() && label("x").is_err());
    }
}
