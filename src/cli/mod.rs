//! The command line: one file or folder for each subcommand.
//!
//! - `flags`, `cluster_flags` and `rules` have the flags that several subcommands share.
//! - `output` prints, and `consent` shows a plan and asks before it writes.
//! - `invocation` adapts the command line when we run as a plugin of Helm or kubectl.
//!
//! The doc comments on the flags and subcommands are the text of `--help`.

mod adopt;
mod audit;
mod check;
mod cluster_flags;
mod consent;
mod explain;
mod flags;
mod invocation;
mod list;
mod r#move;
mod output;
mod plan;
#[cfg(test)]
mod reference;
mod rules;
mod serve;
mod undo;
mod unlock;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
#[cfg(test)]
pub use flags::RuleFlags;

/// Finds and fixes Helm ownership conflicts
#[derive(Debug, Parser)]
#[command(name = "titledeed", version)]
#[command(after_help = "Exit codes: 0 clean, 1 findings or a refusal, 2 could not run.")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Preview a Helm command: what it changes, and why it would fail
    Plan(plan::PlanArgs),
    /// Run the admission webhook
    Serve(Box<serve::ServeArgs>),
    /// Check manifests, Helmfile states or a Git change before they are deployed
    Check(check::Check),
    /// Find the releases in a cluster whose next deploy will fail or lose something
    Audit(audit::AuditArgs),
    /// Show who owns what: releases, their state and their objects
    List(list::ListArgs),
    /// Show who claims an object, and what Helm would do to it next
    Explain(explain::ExplainArgs),
    /// Give existing unowned or orphaned objects to a release, so that Helm can install it
    Adopt(adopt::AdoptArgs),
    /// Hand objects from one release to another without deleting them
    Move(r#move::MoveArgs),
    /// Take objects out of Helm without deleting them
    Disown(r#move::HandoverArgs),
    /// Mark a release's stuck revision as failed, so that the next deploy can run
    Unlock(unlock::UnlockArgs),
    /// Reverse the last command that wrote to this cluster
    Undo(undo::UndoArgs),
    /// Complete a word for Helm's plugin protocol
    #[command(hide = true)]
    CompletePlugin {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        words: Vec<String>,
    },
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
            Command::Disown(handover) => handover.run(None).await,
            Command::Plan(plan) => plan.run().await,
            Command::List(list) => list.run().await,
            Command::Unlock(unlock) => unlock.run().await,
            Command::Undo(undo) => undo.run().await,
            Command::CompletePlugin { words } => {
                output::print(&invocation::complete(&words)).map(|()| ExitCode::SUCCESS)
            }
            Command::Completions { shell } => {
                // The generator panics on a closed pipe, so it writes to memory.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "titledeed", &mut script);
                output::print(&String::from_utf8_lossy(&script)).map(|()| ExitCode::SUCCESS)
            }
        }
    }
}
