//! Streams a response body in chunks of bounded size, so that a node with many containers never
//! holds a whole body in memory.

use std::io;

use bytes::Bytes;
use futures::Stream;
use plimsoll_base::prometheus::Encoder;
use tokio::sync::mpsc;

const CHUNK_SIZE: usize = 32 << 10;
/// A chunk's buffer has extra room for what is written between two calls of `flush_if_full`.
const CHUNK_CAPACITY: usize = CHUNK_SIZE + (8 << 10);

/// The writing end of a body. Its async methods return `None` once the client has gone.
pub struct BodyWriter {
    pub text: Vec<u8>,
    /// An empty chunk marks the end.
    chunks: mpsc::Sender<Bytes>,
}

impl BodyWriter {
    /// Returns the writer and the body. If the writer is dropped unfinished, the body ends in an
    /// error.
    pub fn open() -> (Self, impl Stream<Item = io::Result<Bytes>>) {
        let (chunks, mut receiver) = mpsc::channel::<Bytes>(1);
        let stream = futures::stream::poll_fn(move |context| {
            receiver.poll_recv(context).map(|chunk| match chunk {
                Some(chunk) => (!chunk.is_empty()).then_some(Ok(chunk)),
                // A body that was cut short must not pass for a whole one.
                None => Some(Err(io::ErrorKind::TimedOut.into())),
            })
        });
        (
            Self {
                text: Vec::new(),
                chunks,
            },
            stream,
        )
    }

    /// Writes Prometheus' text format into the current chunk.
    pub fn encoder(&mut self) -> Encoder<'_> {
        Encoder::new(&mut self.text)
    }

    /// Sends the current chunk if it is full, which also lets the agent's other tasks run.
    pub async fn flush_if_full(&mut self) -> Option<()> {
        if self.text.len() >= CHUNK_SIZE {
            let chunk = std::mem::replace(&mut self.text, Vec::with_capacity(CHUNK_CAPACITY));
            self.chunks.send(chunk.into()).await.ok()?;
        }
        Some(())
    }

    pub async fn finish(self) -> Option<()> {
        if !self.text.is_empty() {
            self.chunks.send(self.text.into()).await.ok()?;
        }
        self.chunks.send(Bytes::new()).await.ok()
    }
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;

    use super::*;

    #[test]
    fn a_labels_value_stays_text() {
        assert_eq!(
            plimsoll_base::prometheus::labels(&[("a", "x\"} 1\nfake\\"), ("b", "")]),
            r#"a="x\"} 1\nfake\\",b="""#
        );
    }

    #[tokio::test]
    async fn a_long_page_comes_in_pieces_and_one_cut_short_fails() {
        let (mut out, chunks) = BodyWriter::open();
        tokio::spawn(async move {
            for _ in 0..100 {
                out.text.extend([b'x'; 1000]);
                out.flush_if_full().await?;
            }
            out.finish().await
        });
        let sizes: Vec<_> = chunks
            .map_ok(|chunk| chunk.len())
            .try_collect()
            .await
            .unwrap();
        assert_eq!(sizes, [33_000, 33_000, 33_000, 1_000]);

        let (out, chunks) = BodyWriter::open();
        drop(out);
        assert!(chunks.try_collect::<Vec<_>>().await.is_err());
    }
}
