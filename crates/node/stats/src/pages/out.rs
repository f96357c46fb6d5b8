//! Writes a page in pieces of bounded size, and Prometheus's text format in it.
//!
//! A metrics library would keep every series, with its labels, between scrapes, and build the whole
//! text at once.

use std::{
    fmt::{self, Display},
    io::{self, Write},
};

use bytes::Bytes;
use futures::Stream;
use tokio::sync::mpsc;

use crate::meters::{BOUNDS, Histogram};

const PIECE: usize = 32 << 10;
/// Room for what is written between two looks at the size.
const CAPACITY: usize = PIECE + (8 << 10);

/// Writing stops with `None` once no one reads.
pub struct Out {
    pub text: Vec<u8>,
    /// An empty piece marks the end.
    pieces: mpsc::Sender<Bytes>,
}

#[derive(Clone, Copy)]
pub enum Value {
    Count(u64),
    /// Shown in seconds.
    Nanos(u64),
}

/// A metric's name, its type and its help.
#[derive(Clone, Copy)]
pub struct Family(pub &'static str, pub &'static str, pub &'static str);

pub const GAUGE: &str = "gauge";
pub const COUNTER: &str = "counter";
pub const HISTOGRAM: &str = "histogram";

impl Out {
    pub fn open() -> (Self, impl Stream<Item = io::Result<Bytes>>) {
        let (pieces, mut receiver) = mpsc::channel::<Bytes>(1);
        let stream = futures::stream::poll_fn(move |context| {
            receiver.poll_recv(context).map(|piece| match piece {
                Some(piece) => (!piece.is_empty()).then_some(Ok(piece)),
                // Half a page must not pass for a whole one.
                None => Some(Err(io::ErrorKind::TimedOut.into())),
            })
        });
        (
            Self {
                text: Vec::new(),
                pieces,
            },
            stream,
        )
    }

    /// Hands on what is written if that is a piece's worth, which also lets the agent's other tasks
    /// run.
    pub async fn pause(&mut self) -> Option<()> {
        if self.text.len() >= PIECE {
            let piece = std::mem::replace(&mut self.text, Vec::with_capacity(CAPACITY));
            self.pieces.send(piece.into()).await.ok()?;
        }
        Some(())
    }

    pub async fn finish(self) -> Option<()> {
        if !self.text.is_empty() {
            self.pieces.send(self.text.into()).await.ok()?;
        }
        self.pieces.send(Bytes::new()).await.ok()
    }

    pub fn print(&mut self, text: fmt::Arguments) {
        // Writing to a vector can't fail.
        let _ = self.text.write_fmt(text);
    }

    pub fn family(&mut self, Family(name, kind, help): Family) {
        self.print(format_args!("# HELP {name} {help}\n# TYPE {name} {kind}\n"));
    }

    /// `labels` come from [`labels`], and may be empty.
    pub fn sample(&mut self, name: &str, labels: &[&str], value: impl Display) {
        self.text.extend_from_slice(name.as_bytes());
        let mut before = b'{';
        for part in labels.iter().filter(|part| !part.is_empty()) {
            self.text.push(std::mem::replace(&mut before, b','));
            self.text.extend_from_slice(part.as_bytes());
        }
        self.text.extend((before == b',').then_some(b'}'));
        self.print(format_args!(" {value}\n"));
    }

    /// A family with one series.
    pub fn single(&mut self, family: Family, labels: &[&str], value: impl Display) {
        self.family(family);
        self.sample(family.0, labels, value);
    }

    pub fn histogram(&mut self, name: &str, labels: &str, histogram: &Histogram) {
        let (comma, mut below) = (if labels.is_empty() { "" } else { "," }, 0);
        for ((_, bound), count) in BOUNDS.iter().zip(histogram.buckets) {
            below += u64::from(count);
            self.print(format_args!(
                "{name}_bucket{{{labels}{comma}le=\"{bound}\"}} {below}\n"
            ));
        }
        self.print(format_args!(
            "{name}_bucket{{{labels}{comma}le=\"+Inf\"}} {}\n{name}",
            histogram.count
        ));
        self.sample("_sum", &[labels], histogram.sum.as_secs_f64());
        self.print(format_args!("{name}"));
        self.sample("_count", &[labels], histogram.count);
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => count.fmt(f),
            Self::Nanos(nanos) => {
                write!(f, "{}.{:09}", nanos / 1_000_000_000, nanos % 1_000_000_000)
            }
        }
    }
}

/// `a="x",b="y"`, with the values escaped.
pub fn labels(pairs: &[(&str, &str)]) -> String {
    let mut text = String::with_capacity(
        pairs
            .iter()
            .map(|(name, value)| name.len() + value.len() + 4)
            .sum(),
    );
    for (name, value) in pairs {
        text.extend([if text.is_empty() { "" } else { "," }, name, "=\""]);
        if value
            .bytes()
            .any(|byte| matches!(byte, b'\\' | b'"' | b'\n'))
        {
            text.push_str(
                &value
                    .replace('\\', "\\\\")
                    .replace('"', "\\\"")
                    .replace('\n', "\\n"),
            );
        } else {
            text.push_str(value);
        }
        text.push('"');
    }
    text
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::TryStreamExt;

    use super::*;

    #[test]
    fn a_labels_value_stays_text() {
        assert_eq!(
            labels(&[("a", "x\"} 1\nfake\\"), ("b", "")]),
            r#"a="x\"} 1\nfake\\",b="""#
        );
    }

    #[test]
    fn buckets_add_up() {
        let (mut out, mut histogram) = (Out::open().0, Histogram::default());
        [5, 6, 700_000]
            .into_iter()
            .for_each(|millis| histogram.add(Duration::from_millis(millis)));
        out.histogram("t", "", &histogram);
        out.sample(
            "s",
            &["", "a=\"b\"", "c=\"d\""],
            Value::Nanos(1_000_000_002),
        );
        let text = String::from_utf8(out.text).unwrap();
        assert!(text.starts_with(
            "t_bucket{le=\"0.001\"} 0\nt_bucket{le=\"0.005\"} 1\nt_bucket{le=\"0.01\"} 2\n"
        ));
        let end = "{le=\"600\"} 2\nt_bucket{le=\"+Inf\"} 3\nt_sum 700.011\nt_count \
                   3\ns{a=\"b\",c=\"d\"} 1.000000002\n";
        assert!(text.ends_with(end), "{text}");
    }

    #[tokio::test]
    async fn a_long_page_comes_in_pieces_and_one_cut_short_fails() {
        let (mut out, pieces) = Out::open();
        tokio::spawn(async move {
            for _ in 0..100 {
                out.text.extend([b'x'; 1000]);
                out.pause().await?;
            }
            out.finish().await
        });
        let sizes: Vec<_> = pieces
            .map_ok(|piece| piece.len())
            .try_collect()
            .await
            .unwrap();
        assert_eq!(sizes, [33_000, 33_000, 33_000, 1_000]);

        let (out, pieces) = Out::open();
        drop(out);
        assert!(pieces.try_collect::<Vec<_>>().await.is_err());
    }
}
