//! `$(NAME)` in variables, commands and paths.

use super::env::Env;

/// More than the kernel lets a program start with. Variables that double each other would otherwise
/// fill our memory.
const MAX_BYTES: usize = 8 << 20;
/// Besides its text, each word or variable takes a pointer and a closing zero byte.
const BYTES_PER_ITEM: usize = 9;

/// Counts the bytes of an environment or a command, up to a limit.
#[derive(Default)]
pub struct Budget(usize);

impl Budget {
    /// Counts one variable or word that consists of `parts`.
    pub fn spend(&mut self, parts: &[&[u8]]) -> Result<(), String> {
        self.0 = parts
            .iter()
            .map(|part| part.len())
            .chain([BYTES_PER_ITEM])
            .fold(self.0, usize::saturating_add);
        if self.0 > MAX_BYTES {
            Err(too_large())
        } else {
            Ok(())
        }
    }
}

fn too_large() -> String {
    format!(
        "the environment, the command or its arguments expand to more than {} MiB",
        MAX_BYTES >> 20
    )
}

/// Expands a command's words, within one limit for all of them.
pub fn expand_all(words: &[String], env: &Env) -> Result<Vec<String>, String> {
    let mut budget = Budget::default();
    let one = |word: &String| {
        let expanded = expand(word, env)?;
        budget.spend(&[expanded.as_bytes()]).map(|()| expanded)
    };
    words.iter().map(one).collect()
}

/// Replaces `$(NAME)` where NAME is known, and `$$` with `$`. All else stays as written.
pub fn expand(text: &str, env: &Env) -> Result<String, String> {
    expand_with(text, |name| env.get(name).map(String::as_str))
}

/// Like [`expand`], but a variable that is unset or empty is an error.
pub fn expand_strictly(text: &str, env: &Env) -> Result<String, String> {
    let mut missing = std::collections::BTreeSet::new();
    let expanded = expand_with(text, |name| {
        let value = env
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty());
        missing.extend(value.is_none().then(|| name.to_owned()));
        value
    })?;
    if missing.is_empty() {
        Ok(expanded)
    } else {
        Err(format!(
            "missing value for {}",
            Vec::from_iter(missing).join(", ")
        ))
    }
}

fn expand_with<'a>(
    text: &str,
    mut value_of: impl FnMut(&str) -> Option<&'a str>,
) -> Result<String, String> {
    let (mut expanded, mut rest) = (String::new(), text);
    // Once a search for `)` has failed, so would all later ones. Repeating it would take quadratic
    // time.
    let mut may_close = true;
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        let reference = after
            .strip_prefix('(')
            .filter(|_| may_close)
            .map(|inner| inner.split_once(')'));
        may_close &= reference != Some(None);
        rest = match reference.flatten() {
            Some((name, rest)) => {
                match value_of(name) {
                    Some(value) => expanded.push_str(value),
                    None => expanded.extend(["$(", name, ")"]),
                }
                rest
            }
            None => {
                expanded.push('$');
                after.strip_prefix('$').unwrap_or(after)
            }
        };
        if expanded.len() > MAX_BYTES {
            return Err(too_large());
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
                .contains("8 MiB")
        );
        assert!(
            expand_all(&vec!["$(A)".into(); 100_000], &env)
                .unwrap_err()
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
            expand_strictly("$(EMPTY)/$(B)/$(B)", &env).unwrap_err(),
            "missing value for B, EMPTY"
        );
    }
}
