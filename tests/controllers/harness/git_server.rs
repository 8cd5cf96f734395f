//! Serves one Git repository over HTTP on loopback, for as long as the tests run.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    process::Stdio,
    thread,
};

use crate::support::*;

/// Returns the URL.
pub fn serve_git(repository: &Path) -> String {
    let (listener, repository) =
        (TcpListener::bind(("127.0.0.1", free_port())).unwrap(), repository.to_owned());
    let url = format!("http://{}/fleet.git", listener.local_addr().unwrap());
    // The client reports a fetch that breaks off, and tries again.
    thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = answer(&stream, &repository)));
    url
}

fn answer(mut stream: &TcpStream, repository: &Path) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length =
        head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut upload = command("git");
    upload.args(["upload-pack", "--stateless-rpc"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let (kind, start) = if head.first().is_some_and(|line| line.starts_with("GET")) {
        upload.arg("--advertise-refs");
        ("advertisement", "001e# service=git-upload-pack\n0000")
    } else {
        ("result", "")
    };
    let mut upload = upload.arg(repository).spawn()?;
    io::copy(&mut reader.take(length.unwrap_or(0)), &mut upload.stdin.take().unwrap())?;
    write!(
        stream,
        "HTTP/1.1 200 OK\r\ncontent-type: application/x-git-upload-pack-{kind}\r\nconnection: close\r\n\r\n{start}"
    )?;
    stream.write_all(&upload.wait_with_output()?.stdout)
}
