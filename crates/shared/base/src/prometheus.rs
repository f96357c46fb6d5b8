//! Writes metrics in Prometheus' text format.
//!
//! A metrics library would keep every series, with its labels, between scrapes, and build the whole
//! page at once. This encoder keeps nothing and only appends to the caller's buffer, so a node with
//! many containers can send its page in small pieces.

use std::fmt::{self, Display};
use std::io::Write;

/// The `Content-Type` of a page in this format.
pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A metric's name, type and help text, which all its series share.
#[derive(Clone, Copy, Debug)]
pub struct Family {
    pub name: &'static str,
    kind: &'static str,
    help: &'static str,
}

impl Family {
    pub const fn counter(name: &'static str, help: &'static str) -> Self {
        let kind = "counter";
        Self { name, kind, help }
    }

    pub const fn gauge(name: &'static str, help: &'static str) -> Self {
        let kind = "gauge";
        Self { name, kind, help }
    }

    pub const fn histogram(name: &'static str, help: &'static str) -> Self {
        let kind = "histogram";
        Self { name, kind, help }
    }
}

/// Appends metrics to a buffer. It is only a reference, so make one wherever it is needed.
///
/// Each `labels` argument is a list of strings from [`labels`], which are joined. That way a
/// container's labels are escaped once, and used for all its series. Empty strings are skipped.
pub struct Encoder<'a>(&'a mut Vec<u8>);

impl<'a> Encoder<'a> {
    pub fn new(buffer: &'a mut Vec<u8>) -> Self {
        Self(buffer)
    }

    /// Writes the `HELP` and `TYPE` lines. All samples of the family must follow at once.
    pub fn family(&mut self, Family { name, kind, help }: Family) {
        self.print(format_args!("# HELP {name} {help}\n# TYPE {name} {kind}\n"));
    }

    /// Writes one series of a counter or a gauge.
    pub fn sample(&mut self, name: &str, labels: &[&str], value: impl Display) {
        self.0.extend_from_slice(name.as_bytes());
        if self.open_labels(labels) {
            self.0.push(b'}');
        }
        self.print(format_args!(" {value}\n"));
    }

    /// Writes a family that has only one series.
    pub fn single(&mut self, family: Family, labels: &[&str], value: impl Display) {
        self.family(family);
        self.sample(family.name, labels, value);
    }

    /// Writes one series of a histogram.
    ///
    /// `buckets` gives each upper bound, in rising order, with the number of observations in that
    /// bucket alone. `count` is the number of all observations, also those above the last bound.
    pub fn histogram(
        &mut self,
        name: &str,
        labels: &[&str],
        buckets: impl IntoIterator<Item = (impl Display, u64)>,
        sum: f64,
        count: u64,
    ) {
        let mut cumulative = 0;
        for (bound, observations) in buckets {
            cumulative += observations;
            self.bucket(name, labels, &bound, cumulative);
        }
        self.bucket(name, labels, &"+Inf", count);
        self.0.extend_from_slice(name.as_bytes());
        self.sample("_sum", labels, sum);
        self.0.extend_from_slice(name.as_bytes());
        self.sample("_count", labels, count);
    }

    fn bucket(&mut self, name: &str, labels: &[&str], bound: &dyn Display, count: u64) {
        self.print(format_args!("{name}_bucket"));
        let separator = if self.open_labels(labels) { ',' } else { '{' };
        self.print(format_args!("{separator}le=\"{bound}\"}} {count}\n"));
    }

    /// Writes `{` and the labels, if there are any, and returns whether there were.
    fn open_labels(&mut self, labels: &[&str]) -> bool {
        let mut is_open = false;
        for part in labels.iter().filter(|part| !part.is_empty()) {
            self.0.push(if is_open { b',' } else { b'{' });
            self.0.extend_from_slice(part.as_bytes());
            is_open = true;
        }
        is_open
    }

    fn print(&mut self, text: fmt::Arguments) {
        // Writing to a vector can't fail.
        let _ = self.0.write_fmt(text);
    }
}

/// Formats names and values as `a="x",b="y"`, with the values escaped.
pub fn labels(pairs: &[(&str, &str)]) -> String {
    let length = pairs
        .iter()
        .map(|(name, value)| name.len() + value.len() + r#",="""#.len());
    let mut text = String::with_capacity(length.sum());
    for (name, value) in pairs {
        if !text.is_empty() {
            text.push(',');
        }
        text.push_str(name);
        text.push_str("=\"");
        if value
            .bytes()
            .any(|byte| matches!(byte, b'\\' | b'"' | b'\n'))
        {
            let escaped = value
                .replace('\\', "\\\\")
                .replace('"', "\\\"")
                .replace('\n', "\\n");
            text.push_str(&escaped);
        } else {
            text.push_str(value);
        }
        text.push('"');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(write: impl FnOnce(&mut Encoder)) -> Vec<String> {
        let mut buffer = Vec::new();
        write(&mut Encoder::new(&mut buffer));
        let text = String::from_utf8(buffer).unwrap();
        assert!(text.ends_with('\n'));
        text.lines().map(String::from).collect()
    }

    #[test]
    fn a_labels_value_stays_text() {
        assert_eq!(
            labels(&[("a", "x\"} 1\nfake\\"), ("b", "")]),
            r#"a="x\"} 1\nfake\\",b="""#
        );
    }

    #[test]
    fn labels_are_joined_and_empty_ones_skipped() {
        let page = lines(|out| {
            out.single(Family::gauge("g", "Help."), &[""], 1.5);
            out.sample("g", &["", r#"a="b""#, r#"c="d""#], 2);
        });
        let expected = [
            "# HELP g Help.",
            "# TYPE g gauge",
            "g 1.5",
            r#"g{a="b",c="d"} 2"#,
        ];
        assert_eq!(page, expected);
    }

    #[test]
    fn buckets_are_cumulative() {
        let page = lines(|out| {
            out.histogram("t", &[], [(0.5, 1), (1.0, 2)], 9.25, 4);
            out.histogram("t", &[r#"a="b""#], [("1", 0)], 0.0, 0);
        });
        let expected = [
            r#"t_bucket{le="0.5"} 1"#,
            r#"t_bucket{le="1"} 3"#,
            r#"t_bucket{le="+Inf"} 4"#,
            "t_sum 9.25",
            "t_count 4",
            r#"t_bucket{a="b",le="1"} 0"#,
            r#"t_bucket{a="b",le="+Inf"} 0"#,
            r#"t_sum{a="b"} 0"#,
            r#"t_count{a="b"} 0"#,
        ];
        assert_eq!(page, expected);
    }
}
