//! Serves gRPC on a Unix socket that only root can reach.

use std::convert::Infallible;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::io::{BufReader, duplex, join};
use tokio::net::UnixListener;
use tokio::task::JoinSet;
use tonic::body::Body;
use tower::Service;

use super::authority;

/// Binds a socket at `path`, replacing any that is there, and returns the future that serves it.
/// Dropping the future disconnects every client.
pub fn serve<S>(path: &Path, service: S) -> io::Result<impl Future<Output = ()> + use<S>>
where
    S: Service<http::Request<Incoming>, Response = http::Response<Body>, Error = Infallible>
        + Clone
        + Send
        + 'static,
    S::Future: Send,
{
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o750)
        .create(path.parent().unwrap_or(path))?;
    // If this fails, binding fails too, with a better message.
    let _ = fs::remove_file(path);
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
    Ok(async move {
        let mut clients = JoinSet::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            };
            while clients.try_join_next().is_some() {}
            let (read, write) = stream.into_split();
            let (to, rewritten) = duplex(16 << 10);
            let service = TowerToHyperService::new(service.clone());
            let server = http2::Builder::new(TokioExecutor::new());
            let served = server.serve_connection(TokioIo::new(join(rewritten, write)), service);
            clients.spawn(async move {
                tokio::select! {
                    _ = served => {}
                    _ = authority::rewrite(BufReader::new(read), to) => {}
                }
            });
        }
    })
}
