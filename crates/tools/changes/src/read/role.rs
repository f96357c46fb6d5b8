//! Tells from a column's name what the column is for.

/// These names are identifiers, even where the column holds numbers.
const IDENTIFIERS: [&str; 11] = [
    "", "#", "index", "id", "run", "build", "commit", "sha", "pr", "version", "release",
];
/// Any name that ends with one of these words is an identifier.
const IDENTIFIER_ENDINGS: [&str; 3] = ["id", "version", "number"];
const CAMEL_CASE_ENDINGS: [&str; 4] = ["Id", "ID", "Version", "Number"];
/// These endings make an identifier only after one of `NUMBERED_THINGS`, since a name such as
/// `pod_num` may be a count.
const NUMBER_ENDINGS: [&str; 9] = [
    "#", "no", "no.", "nr", "nr.", "num", "number", "id", "index",
];
const NUMBERED_THINGS: [&str; 6] = ["build", "run", "job", "pr", "commit", "pipeline"];
const TIMESTAMP_NAMES: [&str; 4] = ["timestamp", "@timestamp", "time stamp", "time_stamp"];
const DATE_NAMES: [&str; 3] = ["date", "datetime", "time"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Uuid,
    Timestamp,
    /// The run's time, unless the column holds numbers or there is also a `timestamp`.
    Date,
    /// It names something, such as a build, even where it holds numbers.
    Identifier,
    Other,
}

impl Role {
    pub fn of(name: &str) -> Self {
        if name.eq_ignore_ascii_case("uuid") {
            Self::Uuid
        } else if is_among(name, &TIMESTAMP_NAMES) {
            Self::Timestamp
        } else if is_among(name, &DATE_NAMES) {
            Self::Date
        } else if is_identifier(name) {
            Self::Identifier
        } else {
            Self::Other
        }
    }

    /// Whether a column with this role is a metric if it holds numbers.
    pub fn may_be_metric(self) -> bool {
        matches!(self, Self::Other | Self::Date)
    }
}

fn is_among(name: &str, names: &[&str]) -> bool {
    names.iter().any(|each| name.eq_ignore_ascii_case(each))
}

fn is_identifier(name: &str) -> bool {
    let stem_before = |ending: &&str| {
        let (stem, end) = name.split_at_checked(name.len().checked_sub(ending.len())?)?;
        end.eq_ignore_ascii_case(ending).then_some(stem)
    };
    let is_separator = |c: char| !c.is_alphanumeric();
    let is_numbered_thing =
        |stem: &str| is_among(stem.trim_end_matches(is_separator), &NUMBERED_THINGS);
    is_among(name, &IDENTIFIERS)
        || CAMEL_CASE_ENDINGS
            .iter()
            .any(|ending| name.ends_with(ending))
        || IDENTIFIER_ENDINGS
            .iter()
            .filter_map(stem_before)
            .any(|stem| stem.ends_with(is_separator))
        || NUMBER_ENDINGS
            .iter()
            .filter_map(stem_before)
            .any(is_numbered_thing)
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
