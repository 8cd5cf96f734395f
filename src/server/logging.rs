//! The server's log. A separate thread writes to standard error, so that a slow reader cannot delay a review.

use std::{
    io::{self, BufWriter, IsTerminal, Stderr, Write},
    sync::OnceLock,
    time::Duration,
};

use clap::ValueEnum;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use super::json_log::JsonLog;

/// When this many lines are queued, further lines are dropped.
const QUEUE_LINES: usize = 3000;
/// Under load, lines collect for this long and go out in one write. Otherwise each line would cost a review the wake-up
/// of the writer's thread, and cost that thread a system call.
const GATHER_TIME: Duration = Duration::from_millis(2);
static DROPPED: OnceLock<ErrorCounter> = OnceLock::new();

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Hold the result until the process exits: dropping it writes out the queued lines.
pub fn start(format: Format, level: LevelFilter) -> WorkerGuard {
    let output = LogWriter { stderr: BufWriter::with_capacity(64 << 10, io::stderr()), reported: 0 };
    let (queue, guard) = NonBlockingBuilder::default().buffered_lines_limit(QUEUE_LINES).finish(output);
    DROPPED.get_or_init(|| queue.error_counter());

    // Libraries stay silent: their traces can hold request bodies and tokens.
    let logs = tracing_subscriber::registry().with(Targets::new().with_target("titledeed", level));
    match format {
        Format::Text => {
            let lines = tracing_subscriber::fmt::layer().with_writer(queue).with_target(false);
            logs.with(lines.with_ansi(io::stderr().is_terminal())).init();
        }
        Format::Json => logs.with(JsonLog(queue)).init(),
    }
    guard
}

pub fn dropped_lines() -> u64 {
    DROPPED.get().map_or(0, |counter| counter.dropped_lines() as u64)
}

/// Writes to standard error, and logs a warning after lines have been dropped.
struct LogWriter {
    stderr: BufWriter<Stderr>,
    /// How many dropped lines have been reported so far.
    reported: u64,
}

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.stderr.write(line)
    }

    /// Called when the queue has run empty, so there is room for the warning.
    fn flush(&mut self) -> io::Result<()> {
        let lines = dropped_lines() - self.reported;
        if lines > 0 {
            self.reported += lines;
            tracing::warn!(lines, "dropped log lines, as standard error was not read in time");
        }
        self.stderr.flush()?;
        std::thread::sleep(GATHER_TIME);
        Ok(())
    }
}
