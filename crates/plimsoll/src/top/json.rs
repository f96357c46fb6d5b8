//! The document that `-o json` prints.

use std::io::{self, Write};

use serde_json::{Value, json};

/// With `one_line`, as for `--watch`, a reader can take one document from each line.
pub fn write(items: Value, notes: &[String], one_line: bool) -> io::Result<()> {
    let time = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ");
    let document = json!({"time": time.to_string(), "items": items, "notes": notes});
    if one_line {
        writeln!(io::stdout(), "{document}")
    } else {
        writeln!(io::stdout(), "{document:#}")
    }
}
