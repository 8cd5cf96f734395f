//! A bounded queue of log lines. Adding to it never waits for the output.

use std::{
    io::{self, Write},
    time::Duration,
};

use parking_lot::{Condvar, Mutex};
use prometheus::IntCounter;

/// About 3,000 lines. As much again can be on its way out.
const CAPACITY: usize = 1 << 20;
/// Under load, lines gather for this long and go out in one write, which saves a system call for each.
const GATHER_TIME: Duration = Duration::from_millis(2);

pub struct Queue {
    state: Mutex<State>,
    filled: Condvar,
    emptied: Condvar,
    dropped: IntCounter,
}

#[derive(Default)]
struct State {
    lines: Vec<u8>,
    is_writing: bool,
    /// Lines that found the queue full, and that the log has not yet owned up to.
    unreported: u64,
}

impl Queue {
    pub fn new(dropped: IntCounter) -> Self {
        Self { state: Mutex::default(), filled: Condvar::new(), emptied: Condvar::new(), dropped }
    }

    /// Takes a whole line, or drops it whole.
    pub fn push(&self, line: &[u8]) {
        let mut state = self.state.lock();
        if state.lines.len() + line.len() > CAPACITY {
            state.unreported += 1;
            self.dropped.inc();
        } else {
            state.lines.extend_from_slice(line);
            drop(state);
            self.filled.notify_one();
        }
    }

    /// Never returns.
    pub fn drain_into(&self, mut output: impl Write) {
        let mut batch = Vec::new();
        loop {
            let mut state = self.state.lock();
            state.is_writing = false;
            self.emptied.notify_all();
            self.filled.wait_while(&mut state, |state| state.lines.is_empty());
            state.is_writing = true;
            std::mem::swap(&mut state.lines, &mut batch);
            let unreported = std::mem::take(&mut state.unreported);
            drop(state);

            if unreported > 0 {
                tracing::warn!(
                    lines = unreported,
                    "dropped log lines, as standard error was not read in time"
                );
            }
            if output.write_all(&batch).is_err() {
                self.dropped.inc_by(memchr::memchr_iter(b'\n', &batch).count() as u64);
            }
            batch.clear();
            std::thread::sleep(GATHER_TIME);
        }
    }

    pub fn flush_within(&self, time: Duration) {
        let is_busy = |state: &mut State| state.is_writing || !state.lines.is_empty();
        self.emptied.wait_while_for(&mut self.state.lock(), is_busy, time);
    }
}

/// The text formatter writes each line with one call.
impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
