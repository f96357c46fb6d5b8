//! What a column's name says of it.

const IDENTIFIERS: [&str; 11] = [
    "", "#", "index", "id", "run", "build", "commit", "sha", "pr", "version", "release",
];
/// As a last word, each makes any name an identifier.
const NAMING: [&str; 3] = ["id", "version", "number"];
/// These do so only after one of `NUMBERED`, since `pod_num` may be a count.
const COUNTING: [&str; 9] = [
    "#", "no", "no.", "nr", "nr.", "num", "number", "id", "index",
];
const NUMBERED: [&str; 6] = ["build", "run", "job", "pr", "commit", "pipeline"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Uuid,
    Timestamp,
    /// The time of the run, unless it holds numbers or there is a `timestamp`.
    Date,
    /// It names something, even with a number.
    Identifier,
    Other,
}

impl Role {
    pub fn of(name: &str) -> Self {
        match () {
            () if is_among(name, &["uuid"]) => Self::Uuid,
            () if is_among(
                name,
                &["timestamp", "@timestamp", "time stamp", "time_stamp"],
            ) =>
            {
                Self::Timestamp
            }
            () if is_among(name, &["date", "datetime", "time"]) => Self::Date,
            () if is_identifier(name) => Self::Identifier,
            () => Self::Other,
        }
    }
}

pub fn is_among(name: &str, names: &[&str]) -> bool {
    names.iter().any(|each| name.eq_ignore_ascii_case(each))
}

fn is_identifier(name: &str) -> bool {
    let before = |ending: &&str| {
        let (stem, end) = name.split_at_checked(name.len().checked_sub(ending.len())?)?;
        end.eq_ignore_ascii_case(ending).then_some(stem)
    };
    let is_gap = |c: char| !c.is_alphanumeric();
    is_among(name, &IDENTIFIERS)
        || ["Id", "ID", "Version", "Number"]
            .iter()
            .any(|ending| name.ends_with(ending))
        || NAMING
            .iter()
            .filter_map(before)
            .any(|stem| stem.ends_with(is_gap))
        || COUNTING
            .iter()
            .filter_map(before)
            .any(|stem| is_among(stem.trim_end_matches(is_gap), &NUMBERED))
}

/// Whether one of `words` is in a name such as `Run date`, `created_at` or `startTime`.
pub fn has_word(name: &str, words: &[&str]) -> bool {
    let mut spaced = String::new();
    for letter in name.chars() {
        if letter.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(letter);
    }
    spaced
        .split(|c: char| !c.is_alphanumeric())
        .any(|word| is_among(word, words))
}
