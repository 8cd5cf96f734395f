//! What the subcommands other than `serve` have in common.

pub mod change;
pub mod connection;
pub mod leaving;
pub mod manifest;
pub mod output;
pub mod plan;
pub mod report;
pub mod suggest;
pub mod survey;
pub mod title;

use clap::{Args, FromArgMatches};

use crate::{helm::Identity, settings::Settings};

/// How many requests a command has in flight.
pub const PARALLEL_READS: usize = 8;

/// For a command with no rule flags. It looks at what it is given, so no namespace is excluded.
pub fn default_settings() -> anyhow::Result<Settings> {
    let flags = Settings::augment_args(clap::Command::new("titledeed")).mut_args(|arg| arg.env(None));
    let settings = Settings::from_arg_matches(&flags.try_get_matches_from(["titledeed"])?)?;
    Ok(Settings { exclude_namespaces: Vec::new(), own_namespace: String::new(), ..settings })
}

/// The rule flags, for a command that says what the webhook would do.
#[derive(Args, Debug)]
pub struct Rules {
    #[command(flatten)]
    settings: Settings,

    /// The namespace in which the webhook runs
    #[arg(long, env = "TITLEDEED_NAMESPACE", default_value = "titledeed", value_name = "NAMESPACE")]
    #[arg(value_parser = crate::settings::namespace)]
    webhook_namespace: String,
}

impl Rules {
    pub fn settings(&self) -> Settings {
        Settings { own_namespace: self.webhook_namespace.clone(), ..self.settings.clone() }
    }
}

/// Reads `NAME` or `NAMESPACE/NAME`.
pub fn release(text: &str, default_namespace: &str) -> anyhow::Result<Identity> {
    let (namespace, name) = text.split_once('/').unwrap_or((default_namespace, text));
    let release = Identity::new(namespace, name);
    anyhow::ensure!(
        release.is_valid(),
        "{release} is not a Helm release: a name has at most 53 lowercase letters, digits, hyphens and dots"
    );
    Ok(release)
}
