//! A gRPC channel over one HTTP/2 connection. Unlike tonic's own, it tells at once when the server
//! goes away, and it is smaller.

use std::{
    io,
    path::PathBuf,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, UnixStream},
    sync::{Mutex, watch},
};
use tonic::{Status, body::Body};

/// The transport for a generated gRPC client. Clones share the connection.
#[derive(Clone)]
pub struct Channel(Arc<Shared>);

struct Shared {
    /// The socket to connect to again. A channel over a given stream has none.
    socket: Option<PathBuf>,
    /// The `:authority` of each request.
    authority: String,
    connection: Mutex<Option<Connection>>,
}

struct Connection {
    sender: http2::SendRequest<Body>,
    /// It closes when the connection ends.
    alive: watch::Receiver<()>,
}

impl Connection {
    async fn open(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> io::Result<Self> {
        let (sender, driver) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream))
            .await
            .map_err(io::Error::other)?;
        let (closer, alive) = watch::channel(());
        tokio::spawn(async move {
            // Callers learn of a failure from their own requests.
            let _ = driver.await;
            drop(closer);
        });
        Ok(Self { sender, alive })
    }
}

impl Channel {
    /// Connects to a Unix socket on first use, and again whenever the connection has been lost.
    /// `endpoint` is its path, with or without `unix://`.
    pub fn unix(endpoint: &str) -> Self {
        let socket = endpoint.strip_prefix("unix://").unwrap_or(endpoint).into();
        Self(Arc::new(Shared {
            socket: Some(socket),
            authority: "localhost".into(),
            connection: Mutex::new(None),
        }))
    }

    /// Uses a stream that is open already, and never connects again.
    pub async fn over(stream: TcpStream) -> io::Result<Self> {
        let authority = stream.peer_addr()?.to_string();
        let connection = Mutex::new(Some(Connection::open(stream).await?));
        Ok(Self(Arc::new(Shared {
            socket: None,
            authority,
            connection,
        })))
    }

    /// Returns when the connection is lost, or at once if there is none.
    pub(crate) async fn disconnected(&self) {
        let connection = self.0.connection.lock().await;
        let alive = connection.as_ref().map(|open| open.alive.clone());
        drop(connection);
        if let Some(mut alive) = alive {
            while alive.changed().await.is_ok() {}
        }
    }

    async fn sender(&self) -> io::Result<http2::SendRequest<Body>> {
        let mut current = self.0.connection.lock().await;
        if let Some(connection) = current
            .as_ref()
            .filter(|connection| !connection.sender.is_closed())
        {
            return Ok(connection.sender.clone());
        }
        let socket = self.0.socket.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let stream = UnixStream::connect(socket).await.map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("can't connect to {}: {error}", socket.display()),
            )
        })?;
        Ok(current
            .insert(Connection::open(stream).await?)
            .sender
            .clone())
    }

    async fn send(self, mut request: http::Request<Body>) -> io::Result<http::Response<Incoming>> {
        *request.uri_mut() = http::Uri::builder()
            .scheme("http")
            .authority(self.0.authority.as_str())
            .path_and_query(request.uri().path())
            .build()
            .map_err(io::Error::other)?;
        self.sender()
            .await?
            .send_request(request)
            .await
            .map_err(io::Error::other)
    }
}

impl tower::Service<http::Request<Body>> for Channel {
    type Response = http::Response<Incoming>;
    type Error = Status;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Status>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let sent = self.clone().send(request);
        Box::pin(async {
            sent.await
                .map_err(|error| Status::unavailable(error.to_string()))
        })
    }
}
