//! The server's log. A thread of its own writes standard error, so a slow reader holds up no review.

mod json;
mod queue;

use std::{io::IsTerminal, sync::Arc, time::Duration};

use clap::ValueEnum;
use prometheus::IntCounter;
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use queue::Queue;

/// How long an exit waits for a reader that may never come.
const FLUSH_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Writes out the queued lines when it is dropped.
#[must_use = "hold it until the process exits"]
pub struct Log(Arc<Queue>);

impl Drop for Log {
    fn drop(&mut self) {
        self.0.flush_within(FLUSH_TIME);
    }
}

/// `dropped` counts the lines that were never written.
pub fn start(format: Format, level: LevelFilter, dropped: IntCounter) -> std::io::Result<Log> {
    let queue = Arc::new(Queue::new(dropped));
    let reader = queue.clone();
    std::thread::Builder::new().name("log".into()).spawn(move || reader.drain_into(std::io::stderr()))?;

    // Libraries stay silent: their traces can hold request bodies and tokens.
    let logs = tracing_subscriber::registry().with(Targets::new().with_target("titledeed", level));
    match format {
        Format::Text => {
            let text = tracing_subscriber::fmt::layer().with_writer(queue.clone()).with_target(false);
            logs.with(text.with_ansi(std::io::stderr().is_terminal())).init();
        }
        Format::Json => logs.with(json::Lines(queue.clone())).init(),
    }
    Ok(Log(queue))
}
