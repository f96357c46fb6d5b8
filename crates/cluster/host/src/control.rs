//! The control socket of a host or a sandbox: one JSON request and one JSON reply for each
//! connection.

use std::fs::{self, File, Permissions};
use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};

use crate::parts::{Part, Program};

const LONGEST_REQUEST: u64 = 1 << 20;
const SOCKET: &str = "control.sock";

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Stop,
    /// What versions without key rings ask in place of [`Self::DescribeWithKeys`], and all that
    /// their hosts answer.
    Describe,
    /// These three are for a host.
    DescribeWithKeys,
    StopPart {
        part: Part,
        kill: bool,
    },
    StartPart {
        part: Part,
        program: Option<Program>,
        args: Vec<String>,
        wait: bool,
    },
    /// The rest are for a sandbox.
    Status,
    /// Comes with a listener.
    Publish {
        port: u16,
    },
    StopNode(String),
    StartNode(String),
    ForNode(String, Box<Request>),
}

/// A socket's path may have only 107 bytes, so it goes by way of the open folder.
fn short_path(folder: &File, name: &str) -> String {
    format!("/proc/self/fd/{}/{name}", folder.as_raw_fd())
}

/// The socket in this folder, which only root may use.
pub fn listen(folder: &Path) -> Result<UnixListener> {
    let bind = || {
        // Bound where only root can reach it, until its mode is set.
        let private = File::open(folder.join("config"))?;
        let draft = short_path(&private, SOCKET);
        let _ = fs::remove_file(&draft);
        let listener = UnixListener::bind(&draft)?;
        fs::set_permissions(&draft, Permissions::from_mode(0o600))?;
        fs::rename(draft, folder.join(SOCKET)).map(|()| listener)
    };
    bind().with_context(|| format!("cannot listen on {}", folder.join(SOCKET).display()))
}

/// Answers requests until one says to stop.
pub async fn serve(
    listener: UnixListener,
    answer: impl AsyncFn(Request, Option<OwnedFd>) -> Result<Value>,
) -> Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::UnixListener::from_std(listener)?;
    let converse = async |mut stream: tokio::net::UnixStream| {
        let reply = match receive(&mut stream).await {
            Ok((Request::Stop, _)) => None,
            Ok((request, descriptor)) => Some(Box::pin(answer(request, descriptor)).await),
            Err(error) => Some(Err(error)),
        };
        let stops = reply.is_none();
        let reply = reply
            .unwrap_or(Ok(Value::Null))
            .map_err(|error| format!("{error:#}"));
        let _ = stream.write_all(json!(reply).to_string().as_bytes()).await;
        stops
    };
    let mut talks = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => talks.push(converse(stream)),
                // Out of descriptors, most likely.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
            Some(stops) = talks.next() => if stops {
                return Ok(());
            },
        }
    }
}

pub struct Connection(UnixStream);

impl Connection {
    /// `None` if nothing listens in that folder.
    pub fn open(folder: &Path) -> Option<Self> {
        UnixStream::connect(short_path(&File::open(folder).ok()?, SOCKET))
            .ok()
            .map(Self)
    }

    /// The listener's PID in our own namespace.
    pub fn pid(&self) -> Result<u32> {
        let mut peer = libc::ucred {
            pid: 0,
            uid: 0,
            gid: 0,
        };
        let mut size = size_of_val(&peer) as libc::socklen_t;
        // SAFETY: `peer` and `size` describe a buffer of the type that SO_PEERCRED fills. rustix's
        // wrapper can't hold the PID 0 that stands for a process outside our namespace.
        unsafe {
            libc::getsockopt(
                self.0.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_PEERCRED,
                (&raw mut peer).cast(),
                &mut size,
            )
        };
        ensure!(
            peer.pid > 0,
            "that sandbox's processes can't be seen from this PID namespace"
        );
        Ok(peer.pid.cast_unsigned())
    }

    pub fn ask<T: DeserializeOwned>(
        mut self,
        request: &Request,
        descriptor: Option<BorrowedFd>,
    ) -> Result<T> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            ancillary.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        // A first byte carries the descriptor, so that the rest is a plain stream.
        sendmsg(
            &self.0,
            &[IoSlice::new(b" ")],
            &mut ancillary,
            SendFlags::empty(),
        )?;
        self.0.write_all(&serde_json::to_vec(request)?)?;
        self.0.shutdown(Shutdown::Write)?;
        let mut reply = Vec::new();
        self.0.read_to_end(&mut reply)?;
        let reply: Result<T, String> =
            serde_json::from_slice(&reply).context("it ended without answering")?;
        reply.map_err(anyhow::Error::msg)
    }
}

async fn receive(stream: &mut tokio::net::UnixStream) -> Result<(Request, Option<OwnedFd>)> {
    let first_byte = || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        recvmsg(
            &*stream,
            &mut [IoSliceMut::new(&mut [0])],
            &mut ancillary,
            RecvFlags::CMSG_CLOEXEC,
        )?;
        Ok(ancillary.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        }))
    };
    let descriptor = stream.async_io(Interest::READABLE, first_byte).await?;
    let mut request = Vec::new();
    stream
        .take(LONGEST_REQUEST)
        .read_to_end(&mut request)
        .await?;
    Ok((
        serde_json::from_slice(&request).context("the request is malformed or too long")?,
        descriptor,
    ))
}
