//! Asking a containerd shim how its container has ended.
//!
//! A shim speaks ttrpc: protocol buffers in frames, over a Unix socket. Only the fields in use are
//! declared here.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use prost::Message;
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

const STOPPED: i32 = 3;
/// The version of the task service that containerd 1's shims have.
const FIRST_VERSION: u8 = 2;
const MAX_ANSWER_BYTES: u32 = 64 << 10;
/// What follows a frame's length: stream 1, the type "request", and no flags.
const FIRST_REQUEST: [u8; 6] = [0, 0, 0, 1, 1, 0];

/// How a container's process has ended.
pub struct Exit {
    pub code: u32,
    /// In nanoseconds since 1970.
    pub time: i64,
}

/// Returns `None` unless the container in the folder `bundle` has stopped.
pub async fn exit(bundle: &Path, id: &str) -> Result<Option<Exit>> {
    let Bootstrap { version, address } = Bootstrap::read(bundle)?;
    // containerd 2 notes its own version even for a shim that an earlier one started.
    let state = match state(&address, version, id).await? {
        Some(state) => state,
        None => (state(&address, FIRST_VERSION, id).await?)
            .context("the shim doesn't know the container")?,
    };
    let time = state.exited_at.filter(|_| state.status == STOPPED);
    Ok(time.map(|time| Exit {
        code: state.exit_status,
        time: (time.seconds.saturating_mul(1_000_000_000)).saturating_add(time.nanos.into()),
    }))
}

/// Returns `None` if the shim answers with an error.
async fn state(address: &str, version: u8, id: &str) -> Result<Option<State>> {
    let request = Request {
        service: format!("containerd.task.v{version}.Task"),
        method: "State".into(),
        payload: Some(StateRequest { id: id.into() }),
        metadata: vec![Metadata {
            key: "containerd-namespace-ttrpc".into(),
            value: "k8s.io".into(),
        }],
    }
    .encode_to_vec();
    let length = u32::try_from(request.len())?.to_be_bytes();
    let mut socket = UnixStream::connect(address.trim_start_matches("unix://")).await?;
    socket
        .write_all(&[&length[..], &FIRST_REQUEST, &request].concat())
        .await?;

    let length = socket.read_u32().await?;
    ensure!(length <= MAX_ANSWER_BYTES, "the shim's answer is too long");
    let mut frame = vec![0; FIRST_REQUEST.len() + length as usize];
    socket.read_exact(&mut frame).await?;
    Ok(Response::decode(&frame[FIRST_REQUEST.len()..])?.payload)
}

/// Where a shim listens, and which version of the task service it has.
#[derive(Deserialize)]
struct Bootstrap {
    version: u8,
    address: String,
}

impl Bootstrap {
    fn read(bundle: &Path) -> Result<Self> {
        // A container that containerd 1 started has only its address.
        match fs::read(bundle.join("bootstrap.json")) {
            Ok(json) => Ok(serde_json::from_slice(&json)?),
            Err(_) => Ok(Self {
                version: FIRST_VERSION,
                address: fs::read_to_string(bundle.join("address"))?,
            }),
        }
    }
}

#[derive(Message)]
struct Request {
    #[prost(string, tag = 1)]
    service: String,
    #[prost(string, tag = 2)]
    method: String,
    #[prost(message, optional, tag = 3)]
    payload: Option<StateRequest>,
    #[prost(message, repeated, tag = 5)]
    metadata: Vec<Metadata>,
}

#[derive(Message)]
struct Metadata {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(string, tag = 2)]
    value: String,
}

#[derive(Message)]
struct StateRequest {
    #[prost(string, tag = 1)]
    id: String,
}

#[derive(Message)]
struct Response {
    #[prost(message, optional, tag = 2)]
    payload: Option<State>,
}

#[derive(Message)]
struct State {
    #[prost(int32, tag = 4)]
    status: i32,
    #[prost(uint32, tag = 9)]
    exit_status: u32,
    #[prost(message, optional, tag = 10)]
    exited_at: Option<Timestamp>,
}

#[derive(Message)]
struct Timestamp {
    #[prost(int64, tag = 1)]
    seconds: i64,
    #[prost(int32, tag = 2)]
    nanos: i32,
}
