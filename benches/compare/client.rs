//! The load generator: HTTP/1.1 over TLS with keep-alive, as the API server calls a Service.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use rustls::{
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, pem::PemObject},
};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, ReadHalf, WriteHalf},
    net::TcpStream,
    runtime::Runtime,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::support::Authority;

const CONNECTIONS: u32 = 8;
const PATIENCE: Duration = Duration::from_secs(30);

/// The bytes of a POST.
pub fn post(path: &str, review: &Value) -> Vec<u8> {
    let body = review.to_string();
    let headers =
        format!("host: localhost\r\ncontent-type: application/json\r\ncontent-length: {}", body.len());
    format!("POST {path}?timeout=3s HTTP/1.1\r\n{headers}\r\n\r\n{body}").into()
}

#[derive(Debug, PartialEq)]
pub struct Answer {
    pub status: u16,
    pub body: Vec<u8>,
}

impl Answer {
    /// The `response` of an AdmissionReview.
    pub fn response(&self) -> Value {
        assert_eq!(self.status, 200, "{}", String::from_utf8_lossy(&self.body));
        serde_json::from_slice::<Value>(&self.body).unwrap()["response"].take()
    }
}

pub struct Endpoint {
    tls: TlsConnector,
    port: u16,
}

impl Endpoint {
    pub fn new(authority: &Authority, port: u16) -> Self {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority.pem().as_bytes()).unwrap()).unwrap();
        // The suite that Go offers first, and that OPA picks in any case.
        let cipher_suites = vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256];
        let provider = CryptoProvider { cipher_suites, ..aws_lc_rs::default_provider() };
        let config = rustls::ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        Self { tls: Arc::new(config).into(), port }
    }

    async fn open(&self) -> io::Result<Connection> {
        let stream = TcpStream::connect(("127.0.0.1", self.port)).await?;
        stream.set_nodelay(true)?;
        let stream = self.tls.connect("localhost".try_into().unwrap(), stream).await?;
        let (reader, writer) = tokio::io::split(stream);
        Ok(Connection { reader: BufReader::new(reader), writer })
    }

    pub fn call(&self, request: &[u8]) -> io::Result<Answer> {
        runtime().block_on(async { self.open().await?.call(request).await })
    }

    /// Sends `request` back to back on every connection. Returns the answers a second.
    pub fn saturate(&self, request: &[u8], expected: &Answer, time: Duration) -> f64 {
        runtime().block_on(async {
            let opened = futures::future::try_join_all((0..CONNECTIONS).map(|_| self.open())).await.unwrap();
            let start = Instant::now();
            let counts = opened.into_iter().map(async |mut connection| {
                let mut count = 0.0;
                while start.elapsed() < time {
                    assert_eq!(connection.call(request).await.unwrap(), *expected);
                    count += 1.0;
                }
                count
            });
            let count: f64 = futures::future::join_all(counts).await.iter().sum();
            count / start.elapsed().as_secs_f64()
        })
    }
}

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

type Reader = BufReader<ReadHalf<TlsStream<TcpStream>>>;

struct Connection {
    reader: Reader,
    writer: WriteHalf<TlsStream<TcpStream>>,
}

impl Connection {
    /// Reads while it writes, as Go does, because a refusal can come before the whole request is out.
    async fn call(&mut self, request: &[u8]) -> io::Result<Answer> {
        let sending = async {
            // If this fails, the reader gets the answer or the error.
            if self.writer.write_all(request).await.is_ok() {
                let _ = self.writer.flush().await;
            }
            tokio::time::sleep(PATIENCE).await;
        };
        tokio::select! {
            biased;
            () = sending => Err(io::ErrorKind::TimedOut.into()),
            answer = read_answer(&mut self.reader) => answer,
        }
    }
}

async fn read_answer(reader: &mut Reader) -> io::Result<Answer> {
    let mut head = String::with_capacity(256);
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    head.make_ascii_lowercase();
    let length =
        head.lines().find_map(|line| line.strip_prefix("content-length: ")).expect("a content length");
    let mut body = vec![0; length.parse().unwrap()];
    reader.read_exact(&mut body).await?;
    Ok(Answer { status: head.split(' ').nth(1).unwrap().parse().unwrap(), body })
}
