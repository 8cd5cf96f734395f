//! haproxy in the role of the Service.

use std::fs;

use reqwest::blocking::Client;
use tempfile::NamedTempFile;

use crate::support::*;

/// Two replicas, and one more during a rollout.
pub const SLOTS: usize = 3;

pub struct Balancer {
    pub port: u16,
    /// The webhook port and the admin port of each backend.
    pub slots: [[u16; 2]; SLOTS],
    stats_port: u16,
    client: Client,
    _process: Process,
    _config: NamedTempFile,
}

impl Balancer {
    /// Like kube-proxy, it follows readiness, never retries, and leaves open connections alone.
    pub fn start() -> Self {
        let (port, stats_port) = (free_port(), free_port());
        let slots = [(); SLOTS].map(|()| [free_port(), free_port()]);
        let mut text = format!(
            "global\n maxconn 200\n nbthread 1\n\
             defaults\n retries 0\n timeout connect 2s\n timeout check 5s\n timeout client 5m\n timeout server 5m\n\
             listen stats\n mode http\n bind 127.0.0.1:{stats_port}\n stats uri /\n\
             listen webhook\n mode tcp\n bind 127.0.0.1:{port}\n option httpchk GET /readyz\n"
        );
        for (index, [webhook, admin]) in slots.iter().enumerate() {
            text += &format!(
                " server {index} 127.0.0.1:{webhook} check port {admin} inter 500ms rise 1 fall 1\n"
            );
        }
        let config = NamedTempFile::new().unwrap();
        fs::write(&config, text).unwrap();
        let mut haproxy = command("haproxy");
        haproxy.args(["-db", "-f"]).arg(config.path());
        let client = Client::builder().no_proxy().build().unwrap();
        let balancer =
            Self { port, slots, stats_port, client, _process: Process::spawn(haproxy, 10), _config: config };
        // haproxy takes a backend to be up until its first check.
        (0..SLOTS).for_each(|slot| balancer.wait_for(slot, "DOWN"));
        balancer
    }

    /// `state` is UP or DOWN.
    pub fn wait_for(&self, slot: usize, state: &str) {
        eventually(&format!("haproxy has backend {slot} {state}"), || {
            let stats = self.client.get(format!("http://127.0.0.1:{}/;csv", self.stats_port)).send();
            let stats = stats.and_then(|reply| reply.text()).unwrap_or_default();
            let row = stats.lines().find(|row| row.starts_with(&format!("webhook,{slot},")));
            row.is_some_and(|row| row.split(',').any(|field| field == state))
        });
    }
}
