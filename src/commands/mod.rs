//! The command line: one file or folder for each subcommand.

mod adopt;
mod audit;
mod check;
mod connection;
mod disown;
mod explain;
mod flags;
mod r#move;
mod output;
#[cfg(test)]
mod reference;
mod serve;
mod survey;
mod title;
mod write;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
#[cfg(test)]
pub use flags::RuleFlags;

/// Keeps it true which Helm release owns which Kubernetes object
#[derive(Debug, Parser)]
#[command(name = "titledeed", version)]
#[command(after_help = "Exit codes: 0 clean, 1 findings or a refusal, 2 could not run.")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the admission webhook
    Serve(serve::Serve),
    /// Find ownership faults in manifests and Helmfile states before they are deployed
    Check(check::Check),
    /// Find ownership faults in a cluster
    Audit(audit::Audit),
    /// Show who claims an object, and what Helm would do to it next
    Explain(explain::Explain),
    /// Give existing unowned or orphaned objects to a release, so that Helm can install it
    Adopt(adopt::Adopt),
    /// Hand objects from one release to another without deleting them
    Move(r#move::Move),
    /// Take objects out of Helm without deleting them
    Disown(disown::Disown),
    /// Print a shell completion script
    Completions {
        /// The shell to print it for
        shell: clap_complete::Shell,
    },
}

impl Cli {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Serve(serve) => serve.run().await.map(|()| ExitCode::SUCCESS),
            Command::Check(check) => check.run().await,
            Command::Audit(audit) => audit.run().await,
            Command::Explain(explain) => explain.run().await,
            Command::Adopt(adopt) => adopt.run().await,
            Command::Move(r#move) => r#move.run().await,
            Command::Disown(disown) => disown.run().await,
            Command::Completions { shell } => {
                // The generator panics on a closed pipe, so it writes to memory.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "titledeed", &mut script);
                output::print(&String::from_utf8_lossy(&script)).map(|()| ExitCode::SUCCESS)
            }
        }
    }
}
