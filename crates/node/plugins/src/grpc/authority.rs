//! Rewrites the `:authority` header of incoming gRPC requests.
//!
//! Go's gRPC clients put the socket's path there, which our HTTP/2 library refuses. So the client's
//! frames pass through here first, and the header is replaced with `localhost`.

use std::io;

use loona_hpack::{Decoder, Encoder};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The length of the bytes with which a client opens an HTTP/2 connection.
const PREFACE_LENGTH: usize = 24;
/// HTTP/2's default limit, which our server doesn't raise.
const MAX_FRAME_SIZE: usize = 16 << 10;

// Frame types.
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;

// Frame flags.
const END_STREAM: u8 = 0x01;
const END_HEADERS: u8 = 0x04;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;

struct Frame {
    kind: u8,
    flags: u8,
    stream: u32,
    payload: Vec<u8>,
}

/// Copies a client's frames, with the header rewritten, until the client disconnects.
pub(crate) async fn rewrite(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut preface = [0; PREFACE_LENGTH];
    from.read_exact(&mut preface).await?;
    to.write_all(&preface).await?;
    let mut decoder = Decoder::new();
    let mut encoder = Encoder::new();
    decoder.set_max_allowed_table_size(4096);
    loop {
        let mut frame = Frame::read(&mut from).await?;
        if frame.kind == HEADERS {
            let block = read_header_block(&frame, &mut from).await?;
            let fields = decoder
                .decode(&block)
                .map_err(|_| io::ErrorKind::InvalidData)?;
            let fields = fields.iter().map(|(name, value)| match &name[..] {
                b":authority" => (&name[..], &b"localhost"[..]),
                _ => (&name[..], &value[..]),
            });
            frame.payload = encoder.encode(fields);
            frame.flags = (frame.flags & END_STREAM) | END_HEADERS;
        }
        to.write_all(&frame.bytes()).await?;
    }
}

/// Joins the fragment in a HEADERS frame with those in the CONTINUATION frames that follow it.
async fn read_header_block(
    first: &Frame,
    from: &mut (impl AsyncRead + Unpin),
) -> io::Result<Vec<u8>> {
    let mut block = first.fragment().ok_or(io::ErrorKind::InvalidData)?.to_vec();
    let mut flags = first.flags;
    while flags & END_HEADERS == 0 {
        let next = Frame::read(from).await?;
        if next.kind != CONTINUATION || block.len() + next.payload.len() > MAX_FRAME_SIZE {
            return Err(io::ErrorKind::InvalidData.into());
        }
        block.extend(next.payload);
        flags = next.flags;
    }
    Ok(block)
}

impl Frame {
    async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        // The first word holds 24 bits of length and 8 of type.
        let head = from.read_u32().await?;
        let flags = from.read_u8().await?;
        let stream = from.read_u32().await?;
        let length = Some(head as usize >> 8).filter(|length| *length <= MAX_FRAME_SIZE);
        let mut payload = vec![0; length.ok_or(io::ErrorKind::InvalidData)?];
        from.read_exact(&mut payload).await?;
        Ok(Self {
            kind: head as u8,
            flags,
            stream,
            payload,
        })
    }

    fn bytes(&self) -> Vec<u8> {
        let head = (self.payload.len() as u32) << 8 | u32::from(self.kind);
        [
            &head.to_be_bytes()[..],
            &[self.flags],
            &self.stream.to_be_bytes(),
            &self.payload,
        ]
        .concat()
    }

    /// The encoded headers in a HEADERS frame, without its padding and priority.
    fn fragment(&self) -> Option<&[u8]> {
        let (padding, rest) = if self.flags & PADDED == 0 {
            (&0, &self.payload[..])
        } else {
            self.payload.split_first()?
        };
        let start = if self.flags & PRIORITY == 0 { 0 } else { 5 };
        let end = rest.len().checked_sub((*padding).into())?;
        rest.get(start..end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_path_is_replaced_in_every_request_and_the_rest_passes() {
        let fields = |authority: &'static str| {
            [
                (&b":authority"[..], authority.as_bytes()),
                (b"te", b"trailers"),
            ]
        };
        let mut encoder = Encoder::new();
        let [first, second] =
            [0, 1].map(|_| encoder.encode(fields("/var/lib/kubelet/device-plugins/kubelet.sock")));
        let frame = |kind, flags, payload: &[u8]| {
            Frame {
                kind,
                flags,
                stream: 1,
                payload: payload.into(),
            }
            .bytes()
        };
        let sent = [
            vec![7; PREFACE_LENGTH],
            frame(HEADERS, PADDED, &[&[2], &first[..9], &[0, 0]].concat()),
            frame(CONTINUATION, END_HEADERS, &first[9..]),
            frame(0, END_STREAM, b"data"),
            frame(HEADERS, END_HEADERS | END_STREAM, &second),
        ];
        let mut passed = Vec::new();
        assert_eq!(
            rewrite(&sent.concat()[..], &mut passed)
                .await
                .unwrap_err()
                .kind(),
            io::ErrorKind::UnexpectedEof
        );

        let mut encoder = Encoder::new();
        let [first, second] = [0, 1].map(|_| encoder.encode(fields("localhost")));
        let last = frame(HEADERS, END_HEADERS | END_STREAM, &second);
        assert_eq!(
            passed,
            [
                sent[0].clone(),
                frame(HEADERS, END_HEADERS, &first),
                sent[3].clone(),
                last
            ]
            .concat()
        );
    }
}
