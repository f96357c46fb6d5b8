//! Replaces what differs between two clusters by chance: IDs, addresses, times and random names.

use plimsoll_harness::{ObjectExt, Value};

use crate::record::Record;

const ID_LENGTH: usize = 64;

/// Each is the text before a random part, and the characters that the part consists of.
const RANDOM_PARTS: [(&str, &str); 10] = [
    ("kube-api-access-", "abcdefghijklmnopqrstuvwxyz0123456789"),
    // A pod's address, and a Service's.
    ("10.244.", "0123456789."),
    ("10.96.", "0123456789."),
    // The port from which a name was looked up.
    ("read udp 192.0.2.1:", "0123456789"),
    // The time in the name of a projected volume's current folder.
    ("..2", "0123456789_."),
    // How much of a resource other pods use.
    ("used: ", "0123456789"),
    // Where the runtime has mounted an image to look a user up.
    ("containerd-mount", "0123456789"),
    // A process, and a file that it has open.
    ("/proc/", "0123456789"),
    ("/proc/self/fd/", "0123456789"),
    // When the agent first saw the pod, in a file with its annotations.
    ("config.seen=\"", "0123456789-:.TZ"),
];

/// Replaces each ID of a sandbox or a container with what `name` makes of it.
fn replace_ids(text: &str, name: impl Fn(&str) -> String) -> String {
    if text.len() < ID_LENGTH {
        return text.into();
    }
    let mut result = String::new();
    for piece in text.split_inclusive(|c: char| !c.is_ascii_hexdigit()) {
        let digits = piece.trim_end_matches(|c: char| !c.is_ascii_hexdigit());
        if digits.len() == ID_LENGTH && !result.ends_with("sha256:") {
            result.extend([name(digits).as_str(), &piece[ID_LENGTH..]]);
        } else {
            result.push_str(piece);
        }
    }
    result
}

/// For a message that repeats, each time about another sandbox or container.
pub fn without_ids(text: &str) -> String {
    without_random_parts(replace_ids(text, |_| "ID".into()))
}

fn without_random_parts(mut text: String) -> String {
    for (before, characters) in RANDOM_PARTS {
        if text.contains(before) {
            let mut pieces = text.split(before);
            let first = pieces.next().unwrap_or_default().to_owned();
            text = pieces.fold(first, |done, piece| {
                let rest = piece.trim_start_matches(|c| characters.contains(c));
                let mark = if rest.len() < piece.len() { "*" } else { "" };
                format!("{done}{before}{mark}{rest}")
            });
        }
    }
    text
}

/// Gives `value` the names that it would have in any cluster, in its keys too.
pub fn normalise(value: &Value, record: &Record) -> Value {
    match value {
        Value::String(text) => normalise_text(text, record).into(),
        Value::Array(items) => items.iter().map(|item| normalise(item, record)).collect(),
        Value::Object(fields) => fields
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (normalise_text(key, record), normalise(value, record)))
            .collect(),
        other => other.clone(),
    }
}

fn normalise_text(text: &str, record: &Record) -> String {
    if text.ends_with('Z')
        && let Ok(time) = text.parse::<jiff::Timestamp>()
    {
        return if time.as_second() > 0 { "TIME" } else { text }.into();
    }
    let text = replace_ids(text, |id| match record.names.get(id) {
        Some(run) => match run.split_once('#') {
            Some((name, _)) if record.looping.contains(name) => format!("{name}#*"),
            _ => run.clone(),
        },
        None => "ID".into(),
    });
    let uid = record.pod.uid();
    let text = if uid.is_empty() {
        text
    } else {
        text.replace(uid, "UID")
    };
    without_random_parts(text)
}

#[test]
fn only_what_is_random_is_replaced() {
    let id = "0a".repeat(32);
    let text = format!("task {id}: sha256:{id} at 10.244.1.17:80, 192.0.2.1 in ..2027_01.5/a");
    let expected = format!("task ID: sha256:{id} at 10.244.*:80, 192.0.2.1 in ..2*/a");
    assert_eq!(without_ids(&text), expected);
}
