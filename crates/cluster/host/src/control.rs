//! The control socket of a host or a sandbox. Each connection carries one JSON request and one JSON
//! reply.

use std::fs::{self, File, Permissions};
use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use plimsoll_model::Version;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};

use crate::config::{Part, Program};

const MAX_REQUEST_BYTES: u64 = 1 << 20;
const SOCKET: &str = "control.sock";

/// What a command asks of a running host or sandbox. This is a wire format.
#[derive(Debug, Serialize, Deserialize)]
pub enum ControlRequest {
    /// Ends the host or the sandbox.
    Stop,
    /// What versions without key rings send in place of [`Self::DescribeWithKeys`]. Their hosts
    /// understand only this form.
    Describe,
    /// Asks a host for its description.
    DescribeWithKeys,
    /// Asks a host to stop a part, and keep it stopped.
    StopPart {
        /// The part to stop.
        part: Part,
        /// Whether to send SIGKILL at once.
        kill: bool,
    },
    /// Asks a host to start a stopped part.
    StartPart {
        /// The part to start.
        part: Part,
        /// Whose program to run, if not the one that it last ran with.
        program: Option<Program>,
        /// Extra arguments for this start.
        args: Vec<String>,
        /// Whether to reply only once the part answers.
        wait: bool,
    },
    /// Asks a lasting host to move to a version of Kubernetes that is installed.
    Upgrade(Version),
    /// Asks a sandbox for its status.
    Status,
    /// Asks a sandbox to forward connections from the listener that comes with the request.
    Publish {
        /// The node's port to forward to.
        port: u16,
    },
    /// Asks a sandbox to cut the power of the node with this name.
    StopNode(String),
    /// Asks a sandbox to boot the node with this name.
    StartNode(String),
    /// Asks a sandbox to pass a request on to the host of the node with this name.
    ForNode(String, Box<ControlRequest>),
}

/// The answer to a request. This is a wire format.
#[derive(Serialize, Deserialize)]
enum Reply<T> {
    Ok(T),
    /// The message to show to the user.
    Err(String),
}

/// A socket's path is limited to 107 bytes, so this one goes through the folder's descriptor.
fn short_path(folder: &File, name: &str) -> String {
    format!("/proc/self/fd/{}/{name}", folder.as_raw_fd())
}

/// Creates the socket in `folder`. Only root may connect to it.
pub fn listen(folder: &Path) -> Result<UnixListener> {
    let bind = || {
        // It is bound in a folder that only root can enter, and moved once its mode is set.
        let private = File::open(folder.join("config"))?;
        let draft = short_path(&private, SOCKET);
        let _ = fs::remove_file(&draft);
        let listener = UnixListener::bind(&draft)?;
        fs::set_permissions(&draft, Permissions::from_mode(0o600))?;
        fs::rename(draft, folder.join(SOCKET)).map(|()| listener)
    };
    bind().with_context(|| format!("cannot listen on {}", folder.join(SOCKET).display()))
}

/// Answers requests concurrently, until one says to stop. `answer` also gets any descriptor that
/// came with the request.
pub async fn serve(
    listener: UnixListener,
    answer: impl AsyncFn(ControlRequest, Option<OwnedFd>) -> Result<Value>,
) -> Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::UnixListener::from_std(listener)?;
    let handle = async |mut stream: tokio::net::UnixStream| {
        let received = receive(&mut stream).await;
        let should_stop = matches!(received, Ok((ControlRequest::Stop, _)));
        let outcome = match received {
            Ok((ControlRequest::Stop, _)) => Ok(Value::Null),
            Ok((request, descriptor)) => Box::pin(answer(request, descriptor)).await,
            Err(error) => Err(error),
        };
        let reply = match outcome {
            Ok(value) => Reply::Ok(value),
            Err(error) => Reply::Err(format!("{error:#}")),
        };
        let _ = stream.write_all(json!(reply).to_string().as_bytes()).await;
        should_stop
    };
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => connections.push(handle(stream)),
                // We are most likely out of descriptors, so connections get time to end.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
            Some(should_stop) = connections.next() => if should_stop {
                return Ok(());
            },
        }
    }
}

async fn receive(stream: &mut tokio::net::UnixStream) -> Result<(ControlRequest, Option<OwnedFd>)> {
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
        .take(MAX_REQUEST_BYTES)
        .read_to_end(&mut request)
        .await?;
    let request =
        serde_json::from_slice(&request).context("the request is malformed or too long")?;
    Ok((request, descriptor))
}

/// The client's end of a control socket. Its calls block.
pub struct ControlClient(UnixStream);

impl ControlClient {
    /// Returns `None` if nothing listens in that folder.
    pub fn connect(folder: &Path) -> Option<Self> {
        let folder = File::open(folder).ok()?;
        UnixStream::connect(short_path(&folder, SOCKET))
            .ok()
            .map(Self)
    }

    /// The PID of the listening process, in our own PID namespace.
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

    /// Sends a request with an optional descriptor, and waits for the reply.
    pub fn ask<T: DeserializeOwned>(
        mut self,
        request: &ControlRequest,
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
        match serde_json::from_slice(&reply).context("it ended without answering")? {
            Reply::Ok(value) => Ok(value),
            Reply::Err(message) => Err(anyhow!(message)),
        }
    }
}
