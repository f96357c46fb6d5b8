//! For tests: a server that fails in a chosen way.

use std::sync::{Arc, Mutex};

use plimsoll_api::{Client, ClientOptions};
use plimsoll_base::lock;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

/// Each request as `METHOD PATH`.
type Heard = Arc<Mutex<Vec<String>>>;

/// `answer` gives the status and the body for a request.
pub async fn server(
    answer: impl Fn(&str) -> (u16, Value) + Copy + Send + 'static,
) -> (Client, Heard) {
    let (listener, heard) = (
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
        Heard::default(),
    );
    let config = json!({
        "current-context": "it", "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        "users": [{"name": "it", "user": {}}],
    });
    let (file, log) = (tempfile::NamedTempFile::new().unwrap(), heard.clone());
    std::fs::write(&file, config.to_string()).unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(BufReader::new(stream), answer, log.clone()));
        }
    });
    (
        Client::connect(Some(file.path()), ClientOptions::default())
            .await
            .unwrap(),
        heard,
    )
}

/// Until the connection ends.
async fn serve(
    mut stream: BufReader<TcpStream>,
    answer: impl Fn(&str) -> (u16, Value),
    heard: Heard,
) -> Option<()> {
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            stream
                .read_line(&mut head)
                .await
                .ok()
                .filter(|bytes| *bytes > 0)?;
        }
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        stream
            .read_exact(&mut vec![0; length.unwrap_or(0)])
            .await
            .ok()?;
        let request = head.split_once(" HTTP/")?.0;
        lock(&heard).push(request.into());
        let (code, body) = answer(request);
        let reply = format!(
            "HTTP/1.1 {code} X\r\ncontent-length: {}\r\n\r\n{body}",
            body.to_string().len()
        );
        stream.write_all(reply.as_bytes()).await.ok()?;
    }
}
