//! Probes against servers on loopback that answer with given bytes.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Container;
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair};
use rustls::{
    pki_types::PrivatePkcs8KeyDer,
    sign::{CertifiedKey, SingleCertAndKey},
};
use serde_json::{Value, from_value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpListener,
};
use tokio_rustls::TlsAcceptor;

use super::attempt::{ProbeOutcome, over_network};

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

async fn probe(handler: Value) -> ProbeOutcome {
    over_network(
        &from_value(handler).unwrap(),
        &Container::default(),
        "127.0.0.1",
        Duration::from_secs(100),
    )
    .await
}

/// Reads a request, sends `text`, and returns the request in lower case. A TLS stream is dropped
/// without `close_notify`.
async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin, text: &str) -> String {
    let mut stream = BufReader::new(stream);
    let mut request = String::new();
    while stream.read_line(&mut request).await.unwrap() > 2 {}
    stream.write_all(text.as_bytes()).await.unwrap();
    stream.flush().await.unwrap();
    request.to_lowercase()
}

/// A server whose certificate is nonsense.
fn acceptor() -> TlsAcceptor {
    let key = EcdsaKeyPair::generate_pkcs8(
        &ECDSA_P256_SHA256_ASN1_SIGNING,
        &ring::rand::SystemRandom::new(),
    )
    .unwrap();
    let crypto = Arc::new(plimsoll_pki::crypto());
    let key = crypto
        .key_provider
        .load_private_key(PrivatePkcs8KeyDer::from(key.as_ref().to_vec()).into())
        .unwrap();
    let certificate = SingleCertAndKey::from(CertifiedKey::new(vec![vec![0].into()], key));
    let builder = rustls::ServerConfig::builder_with_provider(crypto)
        .with_safe_default_protocol_versions()
        .unwrap();
    Arc::new(
        builder
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(certificate)),
    )
    .into()
}

/// Probes a server that sends these responses in order, and also returns the requests that it got.
/// `PORT` in a response stands for the server's port.
async fn probe_server(mut get: Value, answers: &[&str]) -> (ProbeOutcome, Vec<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let secure = get["scheme"] == "HTTPS";
    get["port"] = port.into();
    let server = async {
        let mut requests = Vec::new();
        for text in answers
            .iter()
            .map(|text| text.replace("PORT", &port.to_string()))
        {
            let (stream, _) = listener.accept().await.unwrap();
            requests.push(match secure {
                true => answer(acceptor().accept(stream).await.unwrap(), &text).await,
                false => answer(stream, &text).await,
            });
        }
        requests
    };
    tokio::join!(probe(json!({"httpGet": get})), server)
}

#[tokio::test]
async fn a_probe_that_cannot_be_made_errs_and_does_not_fail() {
    let many =
        Vec::from_iter((0..26_000).map(|index| json!({"name": format!("h{index}"), "value": "x"})));
    let long = "h".repeat(1 << 20);
    for handler in [
        json!({"httpGet": {"port": "unknown"}}),
        json!({"tcpSocket": {"port": "unknown"}}),
        json!({"tcpSocket": {"port": "0"}}),
        json!({"grpc": {"port": 65_537}}),
        json!({"httpGet": {"port": 1, "host": "http://localhost"}}),
        json!({"httpGet": {"port": 1, "host": "localhost:1"}}),
        json!({"httpGet": {"port": 1, "host": "localhost "}}),
        json!({"httpGet": {"port": 1, "httpHeaders": many}}),
        json!({"httpGet": {"port": 1, "httpHeaders": [{"name": long, "value": ""}]}}),
        json!({"httpGet": {"port": 1, "path": "p".repeat(1 << 20)}}),
    ] {
        let answer = probe(handler).await;
        assert!(
            matches!(&answer, ProbeOutcome::Unknown(cause) if cause.len() < 2000),
            "{answer:?}"
        );
    }
}

#[tokio::test]
async fn a_body_that_breaks_off_errs_and_a_missing_answer_fails() {
    let (answer, _) = probe_server(
        json!({}),
        &["HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nok"],
    )
    .await;
    assert!(matches!(answer, ProbeOutcome::Unknown(_)), "{answer:?}");
    let (answer, _) = probe_server(json!({}), &[""]).await;
    assert!(matches!(answer, ProbeOutcome::Failure(_)), "{answer:?}");
}

#[tokio::test]
async fn answers_that_kubelet_takes_pass() {
    let many: String = (0..500).map(|index| format!("H{index}: x\r\n")).collect();
    for (headers, requests) in [
        (&*many, 2),
        ("Spaced : x\r\n", 1),
        ("Folded: x\r\n y\r\n", 1),
    ] {
        let text = format!("HTTP/1.1 200 OK\r\n{headers}Content-Length: 0\r\n\r\n");
        assert_eq!(
            probe_server(json!({}), &vec![&*text; requests]).await.0,
            ProbeOutcome::Success
        );
    }
    let without_length = "HTTP/1.0 200 OK\r\n\r\nok";
    assert_eq!(
        probe_server(json!({"scheme": "HTTPS"}), &[without_length])
            .await
            .0,
        ProbeOutcome::Success
    );
}

#[tokio::test]
async fn the_pods_host_header_goes_only_with_relative_redirects() {
    let moved = |to| format!("HTTP/1.1 302 Found\r\nLocation: {to}\r\nContent-Length: 0\r\n\r\n");
    let headers = [
        json!({"name": "Host", "value": "app.test"}),
        json!({"name": "Content-Length", "value": "5"}),
    ];
    let get = json!({"path": "http://ignored/a/b", "httpHeaders": headers});
    let (answer, requests) = probe_server(
        get,
        &[&moved("../c"), &moved("http://127.0.0.1:PORT/d"), OK],
    )
    .await;
    assert_eq!(answer, ProbeOutcome::Success);
    for (request, (path, host)) in requests.iter().zip([
        ("/a/b", "app.test"),
        ("/c", "app.test"),
        ("/d", "127.0.0.1:"),
    ]) {
        assert!(
            request.starts_with(&format!("get {path} "))
                && request.contains(&format!("host: {host}")),
            "{request}"
        );
        assert!(!request.contains("content-length"), "{request}");
    }
    let (answer, _) = probe_server(json!({}), &[&moved("http://elsewhere.test/")]).await;
    assert!(matches!(answer, ProbeOutcome::Warning(_)), "{answer:?}");
}

#[tokio::test]
async fn a_grpc_probe_waits_for_a_server_that_is_about_to_listen() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let mut asking = std::pin::pin!(probe(
        json!({"grpc": {"port": socket.local_addr().unwrap().port()}})
    ));
    assert!(
        tokio::time::timeout(Duration::from_millis(100), &mut asking)
            .await
            .is_err(),
        "a refusal ended it"
    );
    let listener = socket.listen(1).unwrap();
    let (answer, ()) = tokio::join!(asking, async { drop(listener.accept().await.unwrap()) });
    assert!(
        matches!(&answer, ProbeOutcome::Failure(cause) if !cause.contains("refused")),
        "{answer:?}"
    );
}
