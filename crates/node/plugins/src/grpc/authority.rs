//! Go's gRPC clients put a socket's path in `:authority`, which our HTTP/2 library refuses. This
//! mends it on the way in.

use std::io;

use loona_hpack::{Decoder, Encoder};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const PREFACE: usize = 24;
/// HTTP/2's default, which our server doesn't raise.
const LARGEST_FRAME: usize = 16 << 10;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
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

/// Passes a client's bytes on until it hangs up.
pub(crate) async fn mend(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut preface = [0; PREFACE];
    from.read_exact(&mut preface).await?;
    to.write_all(&preface).await?;
    let (mut decoder, mut encoder) = (Decoder::new(), Encoder::new());
    decoder.set_max_allowed_table_size(4096);
    loop {
        let mut frame = Frame::read(&mut from).await?;
        if frame.kind == HEADERS {
            let (mut block, mut flags) = (
                frame.fragment().ok_or(io::ErrorKind::InvalidData)?.to_vec(),
                frame.flags,
            );
            while flags & END_HEADERS == 0 {
                let more = Frame::read(&mut from).await?;
                if more.kind != CONTINUATION || block.len() + more.payload.len() > LARGEST_FRAME {
                    return Err(io::ErrorKind::InvalidData.into());
                }
                block.extend(more.payload);
                flags = more.flags;
            }
            let fields = decoder
                .decode(&block)
                .map_err(|_| io::ErrorKind::InvalidData)?;
            let fields = fields.iter().map(|(name, value)| match &name[..] {
                b":authority" => (&name[..], &b"localhost"[..]),
                _ => (&name[..], &value[..]),
            });
            (frame.payload, frame.flags) = (
                encoder.encode(fields),
                frame.flags & END_STREAM | END_HEADERS,
            );
        }
        to.write_all(&frame.bytes()).await?;
    }
}

impl Frame {
    async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let (head, flags, stream) = (
            from.read_u32().await?,
            from.read_u8().await?,
            from.read_u32().await?,
        );
        let length = Some(head as usize >> 8).filter(|length| *length <= LARGEST_FRAME);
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

    /// The fields in a HEADERS frame, without its padding and priority.
    fn fragment(&self) -> Option<&[u8]> {
        let (padding, rest) = if self.flags & PADDED == 0 {
            (&0, &self.payload[..])
        } else {
            self.payload.split_first()?
        };
        rest.get(
            if self.flags & PRIORITY == 0 { 0 } else { 5 }
                ..rest.len().checked_sub((*padding).into())?,
        )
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
            vec![7; PREFACE],
            frame(HEADERS, PADDED, &[&[2], &first[..9], &[0, 0]].concat()),
            frame(CONTINUATION, END_HEADERS, &first[9..]),
            frame(0, END_STREAM, b"data"),
            frame(HEADERS, END_HEADERS | END_STREAM, &second),
        ];
        let mut passed = Vec::new();
        assert_eq!(
            mend(&sent.concat()[..], &mut passed)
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
