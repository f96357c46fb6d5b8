//! Copying bytes between two TCP connections.
#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};

const BUFFER_BYTES: usize = 64 << 10;

/// Copies both ways until both ends have finished, and counts the bytes that the server sends.
pub async fn splice(
    mut client: TcpStream,
    mut server: TcpStream,
    server_bytes: &AtomicU64,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    let client_bytes = AtomicU64::new(0);
    tokio::try_join!(
        copy(from_client, to_server, &client_bytes),
        copy(from_server, to_client, server_bytes)
    )?;
    Ok(())
}

/// Copies one way. It holds a buffer only while bytes are under way, so that an idle connection
/// costs almost no memory.
async fn copy(from: ReadHalf<'_>, mut to: WriteHalf<'_>, count: &AtomicU64) -> io::Result<()> {
    loop {
        from.readable().await?;
        let mut buffer = Vec::with_capacity(BUFFER_BYTES);
        match from.try_read_buf(&mut buffer) {
            Ok(0) => return to.shutdown().await,
            Ok(size) => {
                count.fetch_add(size as u64, Ordering::Relaxed);
                to.write_all(&buffer).await?;
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
}
