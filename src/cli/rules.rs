//! The rule flags of a command. They override those of the webhook that is installed.

use clap::{ArgMatches, Args, Command, FromArgMatches, parser::ValueSource};

use super::flags::{self, RuleFlags};
use crate::{
    cluster::connection::Connection,
    inspect::{
        installed::{self, WebhookContainer},
        reader::Reader,
    },
};

const NAME: &str = "titledeed";

#[derive(Args)]
struct Flags {
    #[command(flatten)]
    rules: RuleFlags,

    /// The namespace in which the webhook runs. Its settings are read there, and these flags override them
    #[arg(long, env = "TITLEDEED_NAMESPACE", default_value = "titledeed", value_name = "NAMESPACE")]
    #[arg(value_parser = flags::namespace, hide_short_help = true)]
    webhook_namespace: String,
}

/// A command without rule flags uses `Rules::default()`, and so gets the installed webhook's settings unchanged.
#[derive(Debug, Default)]
pub struct Rules {
    /// The rule flags that the user gave, as `--flag=value`.
    given: Vec<String>,
    webhook_namespace: Option<String>,
}

fn rule_flags() -> Command {
    RuleFlags::augment_args(Command::new(NAME))
}

impl FromArgMatches for Rules {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for flag in rule_flags().get_arguments() {
            let id = flag.get_id().as_str();
            if matches.value_source(id) == Some(ValueSource::DefaultValue) {
                continue;
            }
            let long = flag.get_long().unwrap_or_default();
            let values = matches.get_raw(id).into_iter().flatten();
            given.extend(values.map(|value| format!("--{long}={}", value.display())));
        }
        Ok(Self { given, webhook_namespace: Some(Flags::from_arg_matches(matches)?.webhook_namespace) })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|rules| *self = rules)
    }
}

impl Args for Rules {
    fn augment_args(command: Command) -> Command {
        let rules = rule_flags();
        let is_rule = |flag: &clap::Arg| rules.get_arguments().any(|rule| rule.get_id() == flag.get_id());
        Flags::augment_args(command.next_help_heading("Rules"))
            .mut_args(|flag| if is_rule(&flag) { flag.hide_short_help(true) } else { flag })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Flags::augment_args_for_update(command)
    }
}

impl Rules {
    /// Connects to the cluster, and finds the webhook there.
    pub async fn open(&self, connection: &Connection) -> anyhow::Result<Reader> {
        let (api, namespace) = connection.open().await?;
        let installed = installed::find(&api, self.webhook_namespace.as_deref().unwrap_or(NAME)).await;
        let flags = match installed.container {
            Ok(container) => self
                .override_flags(&rule_flags_of(&container.unwrap_or_default()))
                .map_err(|_| "this version does not know them".into()),
            Err(cause) => Err(cause),
        };
        let settings = match &flags {
            Ok(flags) => flags.settings(&installed.namespace),
            Err(_) => self.override_flags(&[])?.settings(&installed.namespace),
        };
        let mut reader = Reader::new(api, namespace, connection, settings);
        reader.setup.webhook = installed.webhook;
        if let Err(cause) = flags {
            reader.report.note(format!(
                "the webhook's settings were not read ({cause}), so the defaults stand in for them"
            ));
        }
        Ok(reader)
    }

    /// Parses the webhook's flags, with each one that the user gave replaced by the user's.
    fn override_flags(&self, installed: &[String]) -> Result<RuleFlags, clap::Error> {
        let name = |argument: &str| argument.split_once('=').map(|(name, _)| name.to_owned());
        let is_given = |argument: &str| self.given.iter().any(|given| name(given) == name(argument));
        let kept = installed.iter().filter(|argument| !is_given(argument));
        RuleFlags::parse(&kept.chain(&self.given).map(String::as_str).collect::<Vec<_>>())
    }
}

/// The rule flags of the webhook's container, as `--flag=value`. An argument wins over an environment variable.
fn rule_flags_of(container: &WebhookContainer) -> Vec<String> {
    let mut found = Vec::new();
    for flag in rule_flags().get_arguments() {
        let long = format!("--{}", flag.get_long().unwrap_or_default());
        let mut values = Vec::new();
        for (position, word) in container.args.iter().enumerate() {
            if *word == long {
                values.extend(container.args.get(position + 1).map(String::as_str));
            } else {
                values.extend(word.strip_prefix(&long).and_then(|rest| rest.strip_prefix('=')));
            }
        }
        if values.is_empty() {
            values.extend(flag.get_env().and_then(|name| container.variable(name.to_str()?)));
        }
        found.extend(values.iter().map(|value| format!("{long}={value}")));
    }
    found
}
