//! A scripted API server, for tests of the failures that a real one gives only when in trouble.

use std::sync::{Arc, Mutex};

use plimsoll_api::Client;
use plimsoll_base::lock;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

/// The requests that the server has received, each as `METHOD PATH`.
type Requests = Arc<Mutex<Vec<String>>>;

/// Starts a server, and returns a client of it. `answer` gives the status and the body for each
/// request.
pub async fn start(
    answer: impl Fn(&str) -> (u16, Value) + Copy + Send + 'static,
) -> (Client, Requests) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let cluster = json!({"server": format!("http://{}", listener.local_addr().unwrap())});
    let requests = Requests::default();
    let log = requests.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(BufReader::new(stream), answer, log.clone()));
        }
    });
    let client = crate::usage::connect_with(cluster, json!({})).await;
    (client.unwrap(), requests)
}

/// Answers requests until the connection ends.
async fn serve(
    mut stream: BufReader<TcpStream>,
    answer: impl Fn(&str) -> (u16, Value),
    requests: Requests,
) -> Option<()> {
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head).await.ok()? == 0 {
                return None;
            }
        }
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        stream
            .read_exact(&mut vec![0; length.unwrap_or(0)])
            .await
            .ok()?;
        let request = head.split_once(" HTTP/")?.0;
        lock(&requests).push(request.into());
        let (code, body) = answer(request);
        let reply = format!(
            "HTTP/1.1 {code} X\r\ncontent-length: {}\r\n\r\n{body}",
            body.to_string().len()
        );
        stream.write_all(reply.as_bytes()).await.ok()?;
    }
}
