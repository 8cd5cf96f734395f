//! The command line: one file for each subcommand.

mod serve;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Keeps it true which Helm release owns which Kubernetes object
#[derive(Debug, Parser)]
#[command(name = "titledeed", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the admission webhook
    Serve(serve::Serve),
}

impl Cli {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Serve(serve) => serve.run().await.map(|()| ExitCode::SUCCESS),
        }
    }
}
