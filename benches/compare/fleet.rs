//! A cluster full of releases, and replicas that watch it.

use std::{
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    client::Endpoint,
    measure::millis,
    releases::{OBJECTS, Release},
    support::*,
};

const RELEASES_PER_NAMESPACE: usize = 20;
const WRITERS: usize = 4;

#[derive(Clone, Copy)]
pub struct Shape {
    pub revisions: usize,
    /// Whether the objects that the records list are created too.
    pub has_objects: bool,
}

impl Shape {
    pub const USUAL: Self = Self { revisions: 5, has_objects: true };
}

/// No webhook is registered: the replicas are called directly.
pub struct Fleet {
    pub cluster: Cluster,
    pub releases: usize,
    /// The chart's.
    pub deployment: Value,
    kubeconfig: PathBuf,
}

pub fn release(number: usize) -> Release {
    Release { namespace: format!("team-{}", number / RELEASES_PER_NAMESPACE), name: format!("app-{number}") }
}

pub fn endpoint(server: &Server) -> Endpoint {
    Endpoint::new(&server.authority, server.port)
}

/// How many entries of a type the cache holds.
pub fn cached(server: &Server, entries: &str) -> usize {
    server.metric("titledeed_cache_entries", &[("type", entries)]) as usize
}

pub fn wait_for_scan(server: &Server) {
    within(Duration::from_secs(900), "the first scan has ended", || {
        // A scrape is work too, so ask seldom.
        thread::sleep(Duration::from_secs(2));
        server.metric("titledeed_scan_completed_timestamp_seconds", &[]) > 0.0
    });
}

/// Calls `write` for each number below `count`, from several threads.
pub fn in_parallel(api: &Api, count: usize, write: impl Fn(&Api, usize) + Sync) {
    let write = &write;
    thread::scope(|scope| {
        for first in 0..WRITERS {
            scope.spawn(move || (first..count).step_by(WRITERS).for_each(|n| write(api, n)));
        }
    });
}

impl Fleet {
    pub fn start(releases: usize, shape: Shape) -> Self {
        let cluster = Cluster::start();
        // Leaves the CRD and the ServiceAccount with its rights.
        cluster.titledeed(json!({})).uninstall();
        for number in (0..releases).step_by(RELEASES_PER_NAMESPACE) {
            cluster.namespace(&release(number).namespace);
        }
        in_parallel(&cluster.manager("helm"), releases, |api, n| store(api, &release(n), shape));
        let deployment = find(&render(&json!({})), "Deployment").clone();
        let kubeconfig = cluster.kubeconfig_for(NAMESPACE, "titledeed", &cluster.url);
        Self { cluster, releases, deployment, kubeconfig }
    }

    /// A ready replica, and the milliseconds since its launch.
    pub fn replica(&self) -> (Server, f64) {
        self.replica_with(&self.kubeconfig)
    }

    pub fn replica_with(&self, kubeconfig: &Path) -> (Server, f64) {
        let mut serve = command("titledeed");
        serve.args(container_args(
            &self.deployment,
            &["--listen", "--admin-listen", "--tls-", "--shutdown-delay"],
        ));
        serve.env("TITLEDEED_KUBECONFIG", kubeconfig);
        let (authority, ports) = (self.cluster.authority.clone(), [free_port(), free_port()]);
        let start = Instant::now();
        let mut server = Server::spawn(serve, authority, ports);
        // Polls more often than `eventually`, since the time is the result.
        while !server.is_ready() {
            server.assert_running();
            assert!(start.elapsed() < Duration::from_secs(120), "titledeed did not become ready");
            thread::sleep(Duration::from_millis(5));
        }
        let time = millis(start.elapsed());
        assert!(cached(&server, "claims") >= self.releases * OBJECTS, "ready before every claim was read");
        (server, time)
    }
}

fn store(api: &Api, release: &Release, shape: Shape) {
    let manifest = release.manifest();
    for revision in 1..=shape.revisions {
        let status = if revision == shape.revisions { "deployed" } else { "superseded" };
        api.create(&release.record(&manifest, revision, status)).ok();
    }
    for position in (0..OBJECTS).filter(|_| shape.has_objects) {
        api.create(&owned_by(release.object(position, "1"), &release.id())).ok();
    }
}
