//! A TCP balancer in the role of the Service.

use std::{
    io,
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use reqwest::blocking::Client;

use crate::support::*;

/// Two replicas, and one more during a rollout.
pub const SLOTS: usize = 3;
const PROBE_PERIOD: Duration = Duration::from_millis(500);

pub struct Balancer {
    pub port: u16,
    /// The webhook port and the admin port of each backend.
    pub slots: [[u16; 2]; SLOTS],
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    ready: [AtomicBool; SLOTS],
    stopped: AtomicBool,
}

impl Balancer {
    /// Like kube-proxy, it follows readiness, never retries, and leaves open connections alone.
    pub fn start() -> Self {
        let port = free_port();
        let slots = [(); SLOTS].map(|()| [free_port(), free_port()]);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
        let state = Arc::<State>::default();
        let probed = state.clone();
        let served = state.clone();
        thread::spawn(move || probe(slots.map(|[_, admin]| admin), &probed));
        thread::spawn(move || serve(&listener, slots.map(|[webhook, _]| webhook), &served));
        Self { port, slots, state }
    }

    /// `state` is UP or DOWN.
    pub fn wait_for(&self, slot: usize, state: &str) {
        eventually(&format!("the balancer has backend {slot} {state}"), || {
            state == if self.state.ready[slot].load(Relaxed) { "UP" } else { "DOWN" }
        });
    }
}

impl Drop for Balancer {
    fn drop(&mut self) {
        self.state.stopped.store(true, Relaxed);
        // Wakes the thread that waits for a connection.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

fn probe(ports: [u16; SLOTS], state: &State) {
    let client = Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap();
    while !state.stopped.load(Relaxed) {
        for (port, ready) in ports.iter().zip(&state.ready) {
            let reply = client.get(format!("http://127.0.0.1:{port}/readyz")).send();
            ready.store(reply.is_ok_and(|reply| reply.status().is_success()), Relaxed);
        }
        thread::sleep(PROBE_PERIOD);
    }
}

/// Gives connections to the ready backends in turn. A connection that no backend takes is closed.
fn serve(listener: &TcpListener, ports: [u16; SLOTS], state: &State) {
    let mut turns = (0..SLOTS).cycle();
    for client in listener.incoming().flatten().take_while(|_| !state.stopped.load(Relaxed)) {
        let slot = turns.by_ref().take(SLOTS).find(|slot| state.ready[*slot].load(Relaxed));
        if let Some(Ok(backend)) = slot.map(|slot| TcpStream::connect((Ipv4Addr::LOCALHOST, ports[slot]))) {
            forward(&client, &backend);
            forward(&backend, &client);
        }
    }
}

fn forward(from: &TcpStream, to: &TcpStream) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    thread::spawn(move || {
        // Either side may close or reset at any time, and the other then sees the stream end.
        let _ = to.set_nodelay(true);
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Write);
    });
}
