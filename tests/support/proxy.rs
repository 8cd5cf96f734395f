//! A plain-HTTP proxy to the API server that can hold back, cut, expire and refuse watches.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

use reqwest::{
    StatusCode,
    blocking::{Client, RequestBuilder, Response},
};
use serde_json::json;

use super::Cluster;

const TICK: Duration = Duration::from_millis(10);

pub struct Proxy {
    pub url: String,
    state: Arc<Mutex<Controls>>,
}

#[derive(Default)]
struct Controls {
    /// Watches whose path and query contain this text deliver nothing.
    held: Option<String>,
    /// Requests whose path and query contain this text fail, and such watches are cut.
    refused: Option<String>,
    /// Every so many requests for a further page of a list get a 429. 0 for none.
    throttled: usize,
    pages: usize,
    /// Of the bodies of answers, watches aside.
    bytes: usize,
    cuts: u32,
    expiries: u32,
    stopped: bool,
    requests: Vec<String>,
}

impl Controls {
    fn refuses(&self, target: &str) -> bool {
        self.refused.as_ref().is_some_and(|text| text.split(' ').all(|word| target.contains(word)))
    }
}

impl Proxy {
    pub fn start(cluster: &Cluster) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { url: format!("http://{}", listener.local_addr().unwrap()), state: Arc::default() };
        // A watch that was cut lingers upstream, and on one HTTP/2 connection those would use up the streams.
        let client = cluster.authority.client().http1_only().timeout(None).build().unwrap();
        let upstream = Upstream { url: cluster.url.clone(), client, state: proxy.state.clone() };
        thread::spawn(move || {
            for stream in
                listener.incoming().flatten().take_while(|_| !upstream.state.lock().unwrap().stopped)
            {
                let upstream = upstream.clone();
                // An error just closes the connection, as a broken network would.
                thread::spawn(move || upstream.serve(stream));
            }
        });
        proxy
    }

    /// Queues the events of every watch. Other requests pass.
    pub fn hold(&self) {
        self.hold_only("");
    }

    /// The same for watches whose path and query contain each word of `text`, such as `/secrets`.
    pub fn hold_only(&self, text: &str) {
        self.state.lock().unwrap().held = Some(text.into());
    }

    pub fn release(&self) {
        self.state.lock().unwrap().held = None;
    }

    /// Fails every request and open watch whose path and query contain `text`, and no other.
    pub fn refuse_only(&self, text: &str) {
        self.state.lock().unwrap().refused = Some(text.into());
    }

    /// Answers every `nth` request for a further page of a list with 429.
    pub fn throttle(&self, nth: usize) {
        self.state.lock().unwrap().throttled = nth;
    }

    pub fn refuse_nothing(&self) {
        self.state.lock().unwrap().refused = None;
    }

    /// The bytes of every answer so far, watches aside.
    pub fn bytes(&self) -> usize {
        self.state.lock().unwrap().bytes
    }

    /// Breaks the connection of every open watch. Queued events are lost.
    pub fn cut(&self) {
        self.state.lock().unwrap().cuts += 1;
    }

    /// Ends every open watch with 410 Gone. Queued events are lost.
    pub fn expire(&self) {
        self.state.lock().unwrap().expiries += 1;
    }

    /// Every request so far, as `METHOD /path?query`.
    pub fn requests(&self) -> Vec<String> {
        self.state.lock().unwrap().requests.clone()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.lock().unwrap().stopped = true;
        // Wakes the accept loop.
        let _ = TcpStream::connect(self.url.trim_start_matches("http://"));
    }
}

#[derive(Clone)]
struct Upstream {
    url: String,
    client: Client,
    state: Arc<Mutex<Controls>>,
}

impl Upstream {
    fn serve(&self, mut stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut reader = BufReader::new(stream.try_clone()?);
        loop {
            let (target, request) = self.read_request(&mut reader)?;
            let seen = {
                let mut state = self.state.lock().unwrap();
                if state.refuses(&target) {
                    return Err(io::ErrorKind::ConnectionAborted.into());
                }
                if state.throttled > 0 && target.contains("continue=") {
                    state.pages += 1;
                    if state.pages.is_multiple_of(state.throttled) {
                        stream
                            .write_all(b"HTTP/1.1 429 Busy\r\nretry-after: 1\r\ncontent-length: 0\r\n\r\n")?;
                        continue;
                    }
                }
                (state.cuts, state.expiries)
            };
            let response = request.send().map_err(io::Error::other)?;
            let mut head = format!("HTTP/1.1 {}\r\ntransfer-encoding: chunked\r\n", response.status());
            for name in ["content-type", "content-encoding", "etag", "retry-after", "warning"] {
                for value in response.headers().get_all(name) {
                    head += &format!("{name}: {}\r\n", String::from_utf8_lossy(value.as_bytes()));
                }
            }
            stream.write_all(format!("{head}\r\n").as_bytes())?;
            // A 304 has no body, so the client would take a last chunk for the start of its next answer.
            if response.status() == StatusCode::NOT_MODIFIED {
                continue;
            }
            if response.status().is_success() && (target.contains("watch=true") || target.contains("watch=1"))
            {
                self.relay_watch(&target, seen, response, &mut stream)?;
            } else {
                let body = response.bytes().map_err(io::Error::other)?;
                self.state.lock().unwrap().bytes += body.len();
                write_chunk(&mut stream, &body)?;
            }
            stream.write_all(b"0\r\n\r\n")?;
        }
    }

    fn read_request(&self, reader: &mut BufReader<TcpStream>) -> io::Result<(String, RequestBuilder)> {
        let mut lines = reader.by_ref().lines();
        let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
        let [method, target, _] = first.split(' ').collect::<Vec<_>>()[..] else {
            panic!("not HTTP: {first}")
        };
        let mut request = self.client.request(method.parse().unwrap(), format!("{}{target}", self.url));
        let mut length = 0;
        for line in lines {
            let line = line?;
            let Some((name, value)) = line.split_once(": ") else { break };
            match name.to_lowercase().as_str() {
                "content-length" => length = value.parse().unwrap(),
                "transfer-encoding" => panic!("the proxy does not read chunked requests"),
                "host" | "connection" => {}
                // The events of a watch are relayed line by line.
                "accept-encoding" if target.contains("watch=") => {}
                _ => request = request.header(name, value),
            }
        }
        let mut body = vec![0; length];
        reader.read_exact(&mut body)?;
        self.state.lock().unwrap().requests.push(format!("{method} {target}"));
        Ok((target.into(), request.body(body)))
    }

    fn relay_watch(
        &self,
        target: &str,
        seen: (u32, u32),
        from: Response,
        to: &mut TcpStream,
    ) -> io::Result<()> {
        let (sender, events) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(from).lines().map_while(Result::ok).try_for_each(|it| sender.send(it))
        });
        let mut next: Option<String> = None;
        loop {
            let state = self.state.lock().unwrap();
            if state.stopped || state.cuts != seen.0 || state.refuses(target) {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            let expired = state.expiries != seen.1;
            let held = state.held.as_ref().is_some_and(|text| target.contains(text));
            drop(state);
            if expired {
                let status = json!({
                    "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
                    "code": 410, "reason": "Expired", "message": "too old resource version",
                });
                return write_chunk(
                    to,
                    format!("{}\n", json!({"type": "ERROR", "object": status})).as_bytes(),
                );
            } else if held {
                thread::sleep(TICK);
            } else if let Some(event) = next.take() {
                write_chunk(to, format!("{event}\n").as_bytes())?;
            } else {
                // It goes out on the next turn, so that a hold placed during this wait applies to it.
                match events.recv_timeout(TICK) {
                    Ok(event) => next = Some(event),
                    Err(mpsc::RecvTimeoutError::Timeout) => {}
                    Err(mpsc::RecvTimeoutError::Disconnected) => return Ok(()),
                }
            }
        }
    }
}

fn write_chunk(stream: &mut TcpStream, bytes: &[u8]) -> io::Result<()> {
    // An empty chunk would end the body.
    if bytes.is_empty() {
        return Ok(());
    }
    stream.write_all(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat())
}
