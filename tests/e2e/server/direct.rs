//! A caller of the node's HTTPS port that doesn't go through the API server.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::harness::{DEADLINE, NODE_IP, Run, Sandbox};

pub type Stream = StreamOwned<ClientConnection, TcpStream>;

/// An HTTPS client of the agent. It accepts only a serving certificate from the cluster's
/// authority, for the node's address.
#[derive(Clone)]
pub struct Caller {
    address: String,
    roots: RootCertStore,
    identity: Option<String>,
    headers: String,
}

impl Caller {
    pub fn anonymous(sandbox: &Sandbox) -> Self {
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_file(sandbox.folder.join("pki/ca.crt")).unwrap())
            .unwrap();
        let address = sandbox.control("publish").arg("0:10250").run().success();
        Self {
            address,
            roots,
            identity: None,
            headers: String::new(),
        }
    }

    pub fn administrator(sandbox: &Sandbox) -> Self {
        Self::anonymous(sandbox)
            .certificate(std::fs::read_to_string(sandbox.folder.join("pki/admin.pem")).unwrap())
    }

    pub fn certificate(&self, pem_with_key: String) -> Self {
        Self {
            identity: Some(pem_with_key),
            ..self.clone()
        }
    }

    pub fn token(&self, token: &str) -> Self {
        Self {
            headers: format!("Authorization: Bearer {token}\r\n"),
            ..self.clone()
        }
    }

    fn connect(&self) -> std::io::Result<Stream> {
        let config = ClientConfig::builder_with_provider(plimsoll_pki::crypto().into());
        let config = config
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(self.roots.clone());
        let config = match self.identity.as_deref().map(str::as_bytes) {
            Some(pem) => {
                let chain = vec![CertificateDer::from_pem_slice(pem).unwrap()];
                config
                    .with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(pem).unwrap())
                    .unwrap()
            }
            None => config.with_no_client_auth(),
        };
        let mut connection =
            ClientConnection::new(Arc::new(config), NODE_IP.try_into().unwrap()).unwrap();
        let mut socket = TcpStream::connect(&self.address)?;
        socket.set_read_timeout(Some(DEADLINE))?;
        connection.complete_io(&mut socket)?;
        Ok(StreamOwned::new(connection, socket))
    }

    /// The agent's serving certificate, or `None` while it has none that this client accepts.
    pub fn served_certificate(&self) -> Option<CertificateDer<'static>> {
        Some(self.connect().ok()?.conn.peer_certificates()?[0].clone())
    }

    /// Sends `METHOD PATH` with more headers, and returns the status and the stream just past the
    /// answer's head.
    pub fn send(&self, request: &str, version: &str, headers: &str) -> (u16, Stream) {
        let mut stream = self.connect().unwrap();
        let head = format!(
            "{request} {version}\r\nHost: node\r\n{}{headers}\r\n",
            self.headers
        );
        stream.write_all(head.as_bytes()).unwrap();
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            let mut byte = [0];
            stream.read_exact(&mut byte).unwrap();
            head.extend(byte);
        }
        (
            str::from_utf8(&head[9..12]).unwrap().parse().unwrap(),
            stream,
        )
    }

    /// Sends `METHOD PATH`, and returns the status and the body. With HTTP/1.0 the body isn't
    /// chunked.
    pub fn call(&self, request: &str) -> (u16, String) {
        let (status, stream) = self.send(request, "HTTP/1.0", "");
        (status, std::io::read_to_string(stream).unwrap())
    }
}
