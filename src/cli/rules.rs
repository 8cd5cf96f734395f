//! The rule flags of a command. They override those of the webhook that is installed.

use clap::{ArgMatches, Args, Command, FromArgMatches, parser::ValueSource};
use serde_json::Value;

use super::flags::{self, RuleFlags};
use crate::{
    cluster::connection::Connection,
    inspect::{
        installed::{self, items},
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

/// The default is for a command that has none, and goes by the installed webhook alone.
#[derive(Debug, Default)]
pub struct Rules {
    /// Those that the user gave, as `--flag=value`.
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
            let long = flag.get_long().unwrap_or_default();
            let values =
                matches.get_raw(id).filter(|_| matches.value_source(id) != Some(ValueSource::DefaultValue));
            given.extend(values.into_iter().flatten().map(|value| format!("--{long}={}", value.display())));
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
        let parse = |installed: &[String]| {
            let flag = |argument: &str| argument.split_once('=').map(|(flag, _)| flag.to_owned());
            let kept = installed
                .iter()
                .filter(|argument| !self.given.iter().any(|given| flag(given) == flag(argument)));
            RuleFlags::parse(&kept.chain(&self.given).map(String::as_str).collect::<Vec<_>>())
        };
        let flags = installed.container.and_then(|container| {
            parse(&arguments(&container.unwrap_or_default()))
                .map_err(|_| "this version does not know them".into())
        });
        let settings = flags.clone().or_else(|_| parse(&[]))?.settings(&installed.namespace);
        let mut reader = Reader::new(api, namespace, connection, settings);
        reader.setup.webhook = installed.webhook;
        if let Err(cause) = flags {
            reader.report.note(format!(
                "the webhook's settings were not read ({cause}), so the defaults stand in for them"
            ));
        }
        Ok(reader)
    }
}

/// The rule flags of the webhook's container, as `--flag=value`.
fn arguments(container: &Value) -> Vec<String> {
    let words: Vec<_> = items(container, "/args").filter_map(Value::as_str).collect();
    let mut found = Vec::new();
    for flag in rule_flags().get_arguments() {
        let long = format!("--{}", flag.get_long().unwrap_or_default());
        let mut values: Vec<_> = (words.iter().enumerate())
            .filter_map(|(at, word)| {
                if *word == long {
                    words.get(at + 1).copied()
                } else {
                    word.strip_prefix(&long)?.strip_prefix('=')
                }
            })
            .collect();
        if values.is_empty() {
            let is_its = |it: &&Value| {
                it.get("name").and_then(Value::as_str) == flag.get_env().and_then(|name| name.to_str())
            };
            values.extend(items(container, "/env").filter(is_its).find_map(|it| it.get("value")?.as_str()));
        }
        found.extend(values.iter().map(|value| format!("{long}={value}")));
    }
    found
}
