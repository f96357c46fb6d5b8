//! Turns CRI log records (`TIME STREAM TAGS TEXT`) back into what the container wrote, in constant
//! memory.

use jiff::Timestamp;

/// No runtime writes a header nearly this long, so a longer one means that the file is damaged.
const MAX_HEADER: usize = 128;

/// Where in a record the decoder is.
enum State {
    Header,
    /// In the record's text. A partial record's line continues in the next record.
    Text {
        partial: bool,
    },
    /// In a record that is malformed, or older than `since`.
    Skip,
}

/// A streaming decoder. Its input may be cut into pieces anywhere.
pub(crate) struct Decoder {
    since: Option<Timestamp>,
    timestamps: bool,
    state: State,
    header: Vec<u8>,
    at_line_start: bool,
    /// How many lines were left out because they aren't CRI records.
    pub malformed: u64,
}

impl Decoder {
    pub fn new(since: Option<Timestamp>, timestamps: bool) -> Self {
        Self {
            since,
            timestamps,
            state: State::Header,
            header: Vec::new(),
            at_line_start: true,
            malformed: 0,
        }
    }

    /// Forgets an incomplete last record, so that it doesn't swallow the first one of the next
    /// file.
    pub fn start_file(&mut self) {
        self.state = State::Header;
        self.header.clear();
    }

    /// Decodes the next piece of the log, and appends the container's text to `output`.
    pub fn feed(&mut self, mut input: &[u8], output: &mut Vec<u8>) {
        while !input.is_empty() {
            let rest_of_line = input;
            // Unlike an iterator's `position`, this searches a word at a time.
            let length =
                std::io::BufRead::skip_until(&mut input, b'\n').unwrap_or(rest_of_line.len());
            let piece = &rest_of_line[..length];
            match piece.strip_suffix(b"\n") {
                Some(piece) => {
                    self.take(piece, output);
                    self.end_record(output);
                }
                None => self.take(piece, output),
            }
        }
    }

    /// Decodes a piece that lies within one record.
    fn take(&mut self, mut piece: &[u8], output: &mut Vec<u8>) {
        if matches!(self.state, State::Header) {
            let known = self.header.len();
            self.header
                .extend_from_slice(&piece[..piece.len().min(MAX_HEADER - known)]);
            match header_length(&self.header) {
                Some(length) => {
                    self.header.truncate(length);
                    self.state = self.start_record(output);
                    piece = &piece[length + 1 - known..];
                }
                None if self.header.len() == MAX_HEADER => self.state = self.skip_malformed(),
                None => {}
            }
        }
        if matches!(self.state, State::Text { .. }) {
            output.extend_from_slice(piece);
        }
    }

    fn start_record(&mut self, output: &mut Vec<u8>) -> State {
        let Some(header) = Header::parse(&self.header) else {
            return self.skip_malformed();
        };
        if self.since.is_some_and(|since| header.time < since) {
            return State::Skip;
        }
        if self.timestamps && self.at_line_start {
            write_time(header.time_text, output);
        }
        self.at_line_start = !header.partial;
        State::Text {
            partial: header.partial,
        }
    }

    fn end_record(&mut self, output: &mut Vec<u8>) {
        if matches!(self.state, State::Header) {
            self.state = self.start_record(output);
        }
        if matches!(self.state, State::Text { partial: false }) {
            output.push(b'\n');
        }
        self.start_file();
    }

    fn skip_malformed(&mut self) -> State {
        self.malformed += 1;
        State::Skip
    }
}

/// Finds the third space, which ends the header.
fn header_length(bytes: &[u8]) -> Option<usize> {
    bytes
        .iter()
        .enumerate()
        .filter(|(_, byte)| **byte == b' ')
        .nth(2)
        .map(|(index, _)| index)
}

struct Header<'a> {
    time: Timestamp,
    time_text: &'a str,
    partial: bool,
}

impl<'a> Header<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut fields = std::str::from_utf8(bytes).ok()?.split(' ');
        let time_text = fields.next()?;
        let stream = fields.next()?;
        let tags = fields.next()?;
        let time = time_text
            .parse()
            .ok()
            .filter(|_| matches!(stream, "stdout" | "stderr"))?;
        Some(Self {
            time,
            time_text,
            partial: tags == "P" || tags.starts_with("P:"),
        })
    }
}

/// Writes a timestamp with all nine digits of its fraction, as `kubectl logs --timestamps` shows
/// it. Runtimes drop the trailing zeros.
fn write_time(text: &str, output: &mut Vec<u8>) {
    let (time, zone) = text.split_at(text.rfind(['Z', 'z', '+', '-']).unwrap_or(text.len()));
    let (seconds, fraction) = time.split_once('.').unwrap_or((time, ""));
    output.extend_from_slice(format!("{seconds}.{fraction:0<9}{zone} ").as_bytes());
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn decode(mut decoder: Decoder, log: &[u8], piece: usize) -> Vec<u8> {
        let mut output = Vec::new();
        for piece in log.chunks(piece) {
            decoder.feed(piece, &mut output);
        }
        output
    }

    #[test]
    fn a_line_in_parts_gets_one_timestamp_of_nine_digits() {
        let log = b"2026-01-02T03:04:05.12Z stdout P ab\n2026-01-02T03:04:06Z stdout F c\n\
                    2026-01-02T03:04:07-05:00 stderr F \n";
        let expected = "2026-01-02T03:04:05.120000000Z abc\n2026-01-02T03:04:07.000000000-05:00 \n";
        assert_eq!(
            decode(Decoder::new(None, true), log, 7),
            expected.as_bytes()
        );
    }

    #[test]
    fn since_keeps_records_from_that_instant_on() {
        let log = b"2026-01-02T03:04:05.9Z stdout F old\n2026-01-02T04:04:06+01:00 stdout F new\n";
        assert_eq!(
            decode(
                Decoder::new("2026-01-02T03:04:06Z".parse().ok(), false),
                log,
                99
            ),
            b"new\n"
        );
    }

    #[test]
    fn damage_costs_only_its_own_line() {
        let log = [
            "\0".repeat(999),
            "now stdout F x".into(),
            "2026-01-02T03:04:05Z stdout F ok\n".into(),
        ]
        .join("\n");
        let mut decoder = Decoder::new(None, false);
        let mut output = Vec::new();
        decoder.feed(log.as_bytes(), &mut output);
        assert_eq!(
            (output.as_slice(), decoder.malformed),
            (b"ok\n".as_slice(), 2)
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn any_output_comes_back_however_it_was_cut(
            lines in vec(vec(prop_oneof![Just(b' '), 0..10u8, 11..=255u8], 0..300), 0..8),
            record in 1..200usize,
            piece in 1..400usize,
        ) {
            let mut log = Vec::new();
            let mut expected = Vec::new();
            for line in &lines {
                let parts = line.chunks_exact(record);
                let last = parts.remainder();
                for (tag, text) in parts.map(|part| ("P", part)).chain([("F", last)]) {
                    log.extend(b"2026-01-02T03:04:05.678Z stdout ");
                    log.extend([tag.as_bytes(), b" ", text, b"\n"].concat());
                }
                expected.extend([line.as_slice(), b"\n"].concat());
            }
            prop_assert_eq!(decode(Decoder::new(None, false), &log, piece), expected);
        }

        #[test]
        fn noise_reads_the_same_however_it_was_cut(
            log in "(2026-01-02T03:04:05Z |stdout |P|F| |\n|.{0,150}){0,30}",
            piece in 1..50usize,
        ) {
            let whole = decode(Decoder::new(None, true), log.as_bytes(), usize::MAX);
            prop_assert_eq!(decode(Decoder::new(None, true), log.as_bytes(), piece), whole);
        }
    }
}
