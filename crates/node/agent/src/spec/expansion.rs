//! Expands `$(NAME)` references in a container's variables, command, arguments and subPaths.

use std::collections::{BTreeMap, BTreeSet};

/// A container's variables, by name.
pub type Env = BTreeMap<String, String>;

/// This is more than the kernel lets a program start with. Without a limit, variables that each
/// repeat the one before could fill the agent's memory.
const MAX_BYTES: usize = 8 << 20;
/// Besides its text, each word or variable takes a pointer and a closing zero byte.
const OVERHEAD_PER_ITEM: usize = 9;

#[derive(Debug, thiserror::Error)]
pub enum ExpansionError {
    #[error(
        "the environment, the command or its arguments expand to more than {} MiB",
        MAX_BYTES >> 20
    )]
    TooLarge,
    #[error("missing value for {}", .0.join(", "))]
    MissingVariables(Vec<String>),
}

/// Adds up the size of an environment or a command, and fails once that is too large.
#[derive(Default)]
pub struct SizeLimit {
    bytes: usize,
}

impl SizeLimit {
    /// Counts one variable or word that consists of `parts`.
    pub fn add(&mut self, parts: &[&[u8]]) -> Result<(), ExpansionError> {
        let sizes = parts
            .iter()
            .map(|part| part.len())
            .chain([OVERHEAD_PER_ITEM]);
        self.bytes = sizes.fold(self.bytes, usize::saturating_add);
        if self.bytes > MAX_BYTES {
            return Err(ExpansionError::TooLarge);
        }
        Ok(())
    }
}

/// Expands a command's words, within one limit for all of them.
pub fn expand_all(words: &[String], env: &Env) -> Result<Vec<String>, ExpansionError> {
    let mut limit = SizeLimit::default();
    let mut expanded = Vec::with_capacity(words.len());
    for word in words {
        let word = expand(word, env)?;
        limit.add(&[word.as_bytes()])?;
        expanded.push(word);
    }
    Ok(expanded)
}

/// Replaces `$(NAME)` where NAME is known, and `$$` with `$`. Everything else stays as written.
pub fn expand(text: &str, env: &Env) -> Result<String, ExpansionError> {
    expand_with(text, |name| env.get(name).map(String::as_str))
}

/// Like [`expand`], but a variable that is unset or empty is an error.
pub fn expand_strictly(text: &str, env: &Env) -> Result<String, ExpansionError> {
    let mut missing = BTreeSet::new();
    let expanded = expand_with(text, |name| {
        let value = env.get(name).filter(|value| !value.is_empty());
        if value.is_none() {
            missing.insert(name.to_owned());
        }
        value.map(String::as_str)
    })?;
    if !missing.is_empty() {
        return Err(ExpansionError::MissingVariables(Vec::from_iter(missing)));
    }
    Ok(expanded)
}

fn expand_with<'a>(
    text: &str,
    mut value_of: impl FnMut(&str) -> Option<&'a str>,
) -> Result<String, ExpansionError> {
    let mut expanded = String::new();
    let mut rest = text;
    // Once a search for `)` has failed, all later ones would too. Repeating it would take quadratic
    // time.
    let mut may_close = true;
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        let mut reference = None;
        if may_close && let Some(opened) = after.strip_prefix('(') {
            reference = opened.split_once(')');
            may_close = reference.is_some();
        }
        if let Some((name, remainder)) = reference {
            match value_of(name) {
                Some(value) => expanded.push_str(value),
                None => expanded.extend(["$(", name, ")"]),
            }
            rest = remainder;
        } else {
            expanded.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
        if expanded.len() > MAX_BYTES {
            return Err(ExpansionError::TooLarge);
        }
    }
    expanded.push_str(rest);
    Ok(expanded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_known_names_once() {
        let env = Env::from([("A".into(), "1".into()), ("B".into(), "$(A)".into())]);
        for (text, expanded) in [
            ("$(A)-$(A)", "1-1"),
            ("$(B)", "$(A)"),
            ("$$(A) $$$(A)", "$(A) $1"),
            ("$(NONE) $A $() $", "$(NONE) $A $() $"),
            ("$(A $$", "$(A $"),
            ("$(A)$( $( $$", "1$( $( $"),
        ] {
            assert_eq!(expand(text, &env).unwrap(), expanded);
        }
    }

    #[test]
    fn refuses_to_grow_without_end() {
        let env = Env::from([("A".into(), "x".repeat(1 << 20))]);
        assert!(
            expand(&"$(A)".repeat(100_000), &env)
                .unwrap_err()
                .to_string()
                .contains("8 MiB")
        );
        assert!(
            expand_all(&vec!["$(A)".into(); 100_000], &env)
                .unwrap_err()
                .to_string()
                .contains("8 MiB")
        );
    }

    /// In quadratic time, this would take a quarter of an hour.
    #[test]
    fn millions_of_unclosed_references_stay_as_written() {
        let text = "$(".repeat(3_000_000);
        assert!(expand(&text, &Env::new()).unwrap() == text);
    }

    #[test]
    fn a_path_needs_every_variable_that_is_not_escaped() {
        let env = Env::from([("A".into(), "1".into()), ("EMPTY".into(), String::new())]);
        assert_eq!(expand_strictly("$(A)/$$(B)", &env).unwrap(), "1/$(B)");
        assert_eq!(
            expand_strictly("$(EMPTY)/$(B)/$(B)", &env)
                .unwrap_err()
                .to_string(),
            "missing value for B, EMPTY"
        );
    }
}
