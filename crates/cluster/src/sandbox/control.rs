//! The control socket: one JSON request and one JSON reply for each connection.

use std::collections::BTreeMap;
use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, Interest};

use super::folder;
use super::publish::Published;
use crate::layout::Layout;
use crate::parts::{Part, Program};
use crate::supervisor::PartStatus;

const LONGEST_REQUEST: u64 = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Status,
    Stop,
    /// Comes with a listener.
    Publish {
        port: u16,
    },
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
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub name: String,
    pub folder: PathBuf,
    pub kubeconfig: String,
    pub logs: PathBuf,
    pub ready: bool,
    pub pid: u32,
    pub node_name: String,
    #[serde(rename = "nodeIP")]
    pub node_ip: String,
    pub published: Vec<Published>,
    pub parts: BTreeMap<Part, PartStatus>,
}

pub fn socket(layout: &Layout) -> String {
    layout.file("control.sock")
}

pub struct Connection(UnixStream);

impl Connection {
    pub fn open(name: &str) -> Result<Self> {
        let stream = UnixStream::connect(socket(&folder::layout(name)?));
        Ok(Self(stream.map_err(|_| anyhow!("no sandbox named {name} is running (see `plimsoll sandbox list`)"))?))
    }

    /// The supervisor's PID in our own namespace.
    pub fn supervisor(&self) -> Result<u32> {
        let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let mut size = size_of_val(&peer) as libc::socklen_t;
        // SAFETY: `peer` and `size` describe a buffer of the type that SO_PEERCRED fills. rustix's wrapper can't hold
        // the PID 0 that stands for a process outside our namespace.
        unsafe {
            libc::getsockopt(self.0.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut size)
        };
        ensure!(peer.pid > 0, "that sandbox's processes can't be seen from this PID namespace");
        Ok(peer.pid.cast_unsigned())
    }

    pub fn ask<T: DeserializeOwned>(mut self, request: &Request, descriptor: Option<BorrowedFd>) -> Result<T> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            ancillary.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        // A first byte carries the descriptor, so that the rest is a plain stream.
        sendmsg(&self.0, &[IoSlice::new(b" ")], &mut ancillary, SendFlags::empty())?;
        self.0.write_all(&serde_json::to_vec(request)?)?;
        self.0.shutdown(Shutdown::Write)?;
        let mut reply = Vec::new();
        self.0.read_to_end(&mut reply)?;
        let reply: Result<T, String> = serde_json::from_slice(&reply).context("the sandbox ended without answering")?;
        reply.map_err(anyhow::Error::msg)
    }
}

pub async fn receive(stream: &mut tokio::net::UnixStream) -> Result<(Request, Option<OwnedFd>)> {
    let first_byte = || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        recvmsg(&*stream, &mut [IoSliceMut::new(&mut [0])], &mut ancillary, RecvFlags::CMSG_CLOEXEC)?;
        Ok(ancillary.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        }))
    };
    let descriptor = stream.async_io(Interest::READABLE, first_byte).await?;
    let mut request = Vec::new();
    stream.take(LONGEST_REQUEST).read_to_end(&mut request).await?;
    Ok((serde_json::from_slice(&request).context("the request is malformed or too long")?, descriptor))
}
