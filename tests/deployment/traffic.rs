//! A steady stream of writes that each need a repair.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use serde_json::{Value, json};

use crate::support::*;

const PACE: Duration = Duration::from_millis(20);
const MAX_WRITES: usize = 50_000;

/// Values that declare the ConfigMaps `app/claimed-0` to `claimed-9` to be release `app/web`'s.
pub fn with_claims(values: Value) -> Value {
    let claim = |index| {
        json!({
            "object": {"kind": "ConfigMap", "namespace": "app", "name": format!("claimed-{index}")},
            "release": {"name": "web", "namespace": "app"},
        })
    };
    merged(values, json!({"policies": {"platform": {"claims": (0..10).map(claim).collect::<Vec<_>>()}}}))
}

pub fn claimed(index: usize) -> Value {
    config_map("app", &format!("claimed-{index}"))
}

/// Recreates `claimed(0)` bare and strips it with a PUT, in turn.
pub struct Traffic {
    stop: Arc<AtomicBool>,
    writes: Arc<AtomicUsize>,
    thread: Option<JoinHandle<Tally>>,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub writes: usize,
    pub failed: Vec<String>,
    pub unrepaired: usize,
}

impl Traffic {
    pub fn start(api: &Api) -> Self {
        let stop = Arc::<AtomicBool>::default();
        let writes = Arc::<AtomicUsize>::default();
        let api = api.manager("operator");
        let stopped = stop.clone();
        let count = writes.clone();
        let thread = thread::spawn(move || {
            let mut tally = Tally::default();
            while !stopped.load(Relaxed) && tally.writes < MAX_WRITES {
                let reply = if tally.writes % 2 == 0 {
                    let deletion = api.delete(&claimed(0));
                    if !deletion.succeeded() && tally.writes > 0 { deletion } else { api.create(&claimed(0)) }
                } else {
                    api.replace(&claimed(0))
                };
                if !reply.succeeded() {
                    tally.failed.push(reply.message().into());
                } else if owner(&reply.body).as_deref() != Some("app/web") {
                    tally.unrepaired += 1;
                }
                tally.writes += 1;
                count.store(tally.writes, Relaxed);
                thread::sleep(PACE);
            }
            tally
        });
        let traffic = Self { stop, writes, thread: Some(thread) };
        traffic.let_run();
        traffic
    }

    /// Waits for some more writes.
    pub fn let_run(&self) {
        let target = self.writes.load(Relaxed) + 20;
        eventually("20 more writes are done", || self.writes.load(Relaxed) >= target);
    }

    pub fn finish(mut self) -> Tally {
        self.let_run();
        self.stop.store(true, Relaxed);
        let tally = self.thread.take().unwrap().join().unwrap();
        println!("{tally:?}");
        tally
    }

    #[track_caller]
    pub fn assert_all_repaired(self) {
        let tally = self.finish();
        assert!(tally.failed.is_empty() && tally.unrepaired == 0, "{tally:?}");
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}
