//! Serves a folder over plain HTTP on loopback. That is all that Helm needs of a repository, or to pull from a registry.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use sha2::{Digest, Sha256};

use super::free_port;

pub struct FileServer {
    address: String,
    stopped: Arc<AtomicBool>,
}

impl FileServer {
    pub fn start(folder: PathBuf) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", free_port())).unwrap();
        let server = Self { address: listener.local_addr().unwrap().to_string(), stopped: Arc::default() };
        let stopped = server.stopped.clone();
        thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| !stopped.load(Ordering::Relaxed)).flatten() {
                // The client reports a download that breaks off, or tries again.
                let _ = answer(stream, &folder);
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl Drop for FileServer {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::Relaxed);
        // Wakes the thread, so that it sees the flag.
        let _ = TcpStream::connect(&self.address);
    }
}

fn answer(mut stream: TcpStream, folder: &Path) -> io::Result<()> {
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    let head: Vec<_> =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some((method, rest)) = head.first().and_then(|line| line.split_once(" /")) else { return Ok(()) };
    let path = rest.split([' ', '?']).next().unwrap().trim_start_matches('/');
    let (status, body) = match fs::read(folder.join(path)) {
        Ok(body) if !path.contains("..") => ("200 OK", body),
        _ => ("404 Not Found", Vec::new()),
    };
    let is_manifest = path.contains("/manifests/");
    let kind =
        if is_manifest { "application/vnd.oci.image.manifest.v1+json" } else { "application/octet-stream" };
    write!(
        stream,
        "HTTP/1.1 {status}\r\ncontent-type: {kind}\r\ndocker-content-digest: {}\r\n",
        digest(&body)
    )?;
    write!(stream, "content-length: {}\r\nconnection: close\r\n\r\n", body.len())?;
    stream.write_all(if method == "HEAD" { &[] } else { &body })
}

/// The name under which a registry keeps `content`.
pub fn digest(content: &[u8]) -> String {
    Sha256::digest(content).iter().fold("sha256:".into(), |text, byte| format!("{text}{byte:02x}"))
}
