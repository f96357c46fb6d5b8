//! The flags that a user adds to a part's command line, and a parser for them.
#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

use std::env;

use super::Part;

/// Words of a command line. A flag's value follows `=`, or is the next word.
#[derive(Clone, Debug, Default)]
pub struct ExtraArgs(pub Vec<String>);

impl ExtraArgs {
    /// The flags in the part's variable, such as `PLIMSOLL_ETCD_ARGS`.
    pub fn from_environment(part: Part) -> Self {
        let variable = env::var_os(format!("PLIMSOLL_{}_ARGS", part.to_string().to_uppercase()));
        Self::split(&variable.unwrap_or_default().to_string_lossy())
    }

    pub fn split(text: &str) -> Self {
        Self(text.split_whitespace().map(String::from).collect())
    }

    pub fn has(&self, name: &str) -> bool {
        self.0
            .iter()
            .any(|word| parse_flag(word).is_some_and(|(found, _)| found == name))
    }

    /// The flag's last value, which is the one that counts. Don't use it for a boolean flag, which
    /// takes no second word.
    pub fn value(&self, name: &str) -> Option<String> {
        self.clone().take(name).pop()
    }

    /// Removes each use of a flag that isn't boolean, and returns the values.
    pub fn take(&mut self, name: &str) -> Vec<String> {
        let mut values = Vec::new();
        let mut words = std::mem::take(&mut self.0).into_iter();
        while let Some(word) = words.next() {
            match parse_flag(&word).filter(|(found, _)| found == name) {
                Some((_, Some(value))) => values.push(value.to_owned()),
                Some((_, None)) => match words.next() {
                    Some(value) => values.push(value),
                    // The flag stays, so that the part reports the missing value.
                    None => self.0.push(word),
                },
                None => self.0.push(word),
            }
        }
        values
    }
}

/// If `word` is a flag, returns its name and any value after `=`. etcd accepts one dash in place of
/// two, and Kubernetes' programs accept `_` in place of `-`.
fn parse_flag(word: &str) -> Option<(String, Option<&str>)> {
    let rest = word.strip_prefix("--").or_else(|| word.strip_prefix('-'))?;
    let (name, value) = rest
        .split_once('=')
        .map_or((rest, None), |(name, value)| (name, Some(value)));
    Some((name.replace('_', "-"), value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_is_found_however_it_is_spelt_and_the_last_counts() {
        for text in [
            "--a-b=2",
            "--a-b 2",
            "-a-b=2",
            "--a_b=2",
            "--a-b=1 --other --a-b 2 --a-b-c=3",
        ] {
            assert_eq!(
                ExtraArgs::split(text).value("a-b").as_deref(),
                Some("2"),
                "{text}"
            );
        }
        let mut args = ExtraArgs::split("--x --a k=v --y=--a --a=l=w --a");
        assert_eq!(args.take("a"), ["k=v", "l=w"]);
        assert_eq!(args.0, ["--x", "--y=--a", "--a"]);
        assert!(args.has("x") && !args.has("z"));
    }
}
