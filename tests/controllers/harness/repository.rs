//! A Helm repository on loopback, with two charts: `objects`, which renders the list of that name in its
//! values, and `titledeed`.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use crate::support::*;

const OBJECTS_TEMPLATE: &str = "{{- range .Values.objects }}\n---\n{{ toYaml . }}\n{{- end }}\n";

/// With no kube-proxy, a cluster IP leads nowhere that is ours. This keeps the Service's DNS name.
const LOOPBACK_SERVICE: &str = "apiVersion: v1
kind: Service
metadata: {name: titledeed}
spec: {type: ExternalName, externalName: localhost}
";

pub struct Repository {
    address: String,
    stopped: Arc<AtomicBool>,
}

impl Repository {
    pub fn start(cluster: &Cluster) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", free_port())).unwrap();
        let repository =
            Self { address: listener.local_addr().unwrap().to_string(), stopped: Arc::default() };
        let folder = cluster.folder().join("repository");
        let charts = [objects_chart(cluster), loopback_chart(cluster)];
        run(cluster.command("helm4").arg("package").args(charts).arg("--destination").arg(&folder)).ok();
        run(cluster.command("helm4").args(["repo", "index", "--url", &repository.url()]).arg(&folder)).ok();

        let stopped = repository.stopped.clone();
        thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| !stopped.load(Ordering::Relaxed)).flatten() {
                // source-controller tries again if a download breaks off.
                let _ = serve_file(stream, &folder);
            }
        });
        repository
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl Drop for Repository {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::Relaxed);
        // Wakes the thread, so that it sees the flag.
        let _ = TcpStream::connect(&self.address);
    }
}

/// A copy of titledeed's chart in which only the Service differs.
pub fn loopback_chart(cluster: &Cluster) -> PathBuf {
    let chart = cluster.folder().join("titledeed-chart");
    if !chart.exists() {
        run(Command::new("cp").arg("-R").arg(repository().join("deploy/chart")).arg(&chart)).ok();
        fs::write(chart.join("templates/service.yaml"), LOOPBACK_SERVICE).unwrap();
    }
    chart
}

fn objects_chart(cluster: &Cluster) -> PathBuf {
    let chart = cluster.folder().join("objects-chart");
    fs::create_dir_all(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "apiVersion: v2\nname: objects\nversion: 1.0.0\n").unwrap();
    fs::write(chart.join("templates/objects.yaml"), OBJECTS_TEMPLATE).unwrap();
    chart
}

fn serve_file(mut stream: TcpStream, folder: &Path) -> io::Result<()> {
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    let head: Vec<_> =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let name = head.first().and_then(|line| Path::new(line.split(' ').nth(1)?).file_name());
    let (status, body) = match name.and_then(|name| fs::read(folder.join(name)).ok()) {
        Some(body) => ("200 OK", body),
        None => ("404 Not Found", Vec::new()),
    };
    write!(stream, "HTTP/1.1 {status}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n", body.len())?;
    stream.write_all(&body)
}
