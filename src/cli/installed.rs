//! The settings of the webhook that is installed, so that a command's verdict agrees with it.

use std::collections::BTreeSet;

use clap::{ArgMatches, Args, Command, FromArgMatches, parser::ValueSource};
use serde_json::Value;

use super::flags::{self, RuleFlags};
use crate::{
    assess::findings::Report,
    cluster::{Api, ApiError},
    model::{
        object::{Kind, ObjectKey},
        settings::Settings,
    },
};

const CONFIGURATION: Kind = Kind::known("admissionregistration.k8s.io", "ValidatingWebhookConfiguration");
const DEPLOYMENT: Kind = Kind::known("apps", "Deployment");
/// The chart gives all of its objects this name.
const NAME: &str = "titledeed";

#[derive(Args)]
struct Flags {
    #[command(flatten)]
    rules: RuleFlags,

    /// The namespace in which the webhook runs. Its settings are read there, and these flags override them
    #[arg(long, env = "TITLEDEED_NAMESPACE", default_value = "titledeed", value_name = "NAMESPACE")]
    #[arg(value_parser = flags::namespace)]
    webhook_namespace: String,
}

/// The rule flags of a command that says what the webhook would do.
#[derive(Debug)]
pub struct Rules {
    /// Those that the user gave, as `--flag=value`.
    given: Vec<String>,
    webhook_namespace: String,
}

pub struct Installed {
    pub settings: Settings,
    /// The group and plural of each kind that the release gate may read, if that is known.
    readable: Option<BTreeSet<(String, String)>>,
}

fn rule_flags() -> Command {
    RuleFlags::augment_args(Command::new(NAME))
}

impl FromArgMatches for Rules {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for flag in rule_flags().get_arguments() {
            let (id, long) = (flag.get_id().as_str(), flag.get_long().unwrap_or_default());
            let values =
                matches.get_raw(id).filter(|_| matches.value_source(id) != Some(ValueSource::DefaultValue));
            given.extend(values.into_iter().flatten().map(|value| format!("--{long}={}", value.display())));
        }
        Ok(Self { given, webhook_namespace: Flags::from_arg_matches(matches)?.webhook_namespace })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|rules| *self = rules)
    }
}

impl Args for Rules {
    fn augment_args(command: Command) -> Command {
        Flags::augment_args(command.next_help_heading("Rules"))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Flags::augment_args_for_update(command)
    }
}

async fn get(api: &Api, key: ObjectKey) -> Result<Option<Value>, ApiError> {
    Ok(api.get(&key).await?.and_then(|json| serde_json::from_slice(&json).ok()))
}

fn items<'a>(value: &'a Value, pointer: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
}

impl Rules {
    pub async fn installed(&self, api: &Api, report: &mut Report) -> anyhow::Result<Installed> {
        let configuration = get(api, CONFIGURATION.key("", NAME)).await.ok().flatten();
        let service = configuration
            .as_ref()
            .and_then(|it| it.pointer("/webhooks/0/clientConfig/service/namespace")?.as_str());
        let namespace = service.unwrap_or(&self.webhook_namespace);
        let found = match get(api, DEPLOYMENT.key(namespace, NAME)).await {
            Ok(None) if configuration.is_none() => Ok(Vec::new()),
            Ok(None) => Err(format!("there is no Deployment {namespace}/{NAME}")),
            Ok(Some(deployment)) => Ok(arguments(&deployment)),
            Err(error) if error.code == 403 => Err(format!("no permission to {}", error.action)),
            Err(error) => Err(error.to_string()),
        };
        let parse = |installed: &[String]| {
            let flag = |argument: &str| argument.split_once('=').map(|(flag, _)| flag.to_owned());
            let kept = installed
                .iter()
                .filter(|argument| !self.given.iter().any(|given| flag(given) == flag(argument)));
            RuleFlags::parse(&kept.chain(&self.given).map(String::as_str).collect::<Vec<_>>())
        };
        let flags = match found
            .and_then(|installed| parse(&installed).map_err(|_| "this version does not know them".into()))
        {
            Ok(flags) => flags,
            Err(cause) => {
                report.note(format!(
                    "the webhook's settings were not read ({cause}), so this command's own flags were used"
                ));
                parse(&[])?
            }
        };
        Ok(Installed {
            settings: flags.settings(namespace),
            readable: configuration.as_ref().map(guarded_deletions),
        })
    }
}

/// The rule flags of the Deployment's container, as `--flag=value`.
fn arguments(deployment: &Value) -> Vec<String> {
    let container = items(deployment, "/spec/template/spec/containers")
        .find(|it| it.get("name").is_some_and(|name| name == NAME));
    let container = container.unwrap_or(&Value::Null);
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

/// The chart lets the webhook read exactly the kinds whose deletion it guards.
fn guarded_deletions(configuration: &Value) -> BTreeSet<(String, String)> {
    let rules = items(configuration, "/webhooks").flat_map(|webhook| items(webhook, "/rules"));
    let texts = |rule, field| items(rule, field).filter_map(Value::as_str).map(String::from);
    let pairs = |rule| {
        texts(rule, "/apiGroups")
            .flat_map(move |group| texts(rule, "/resources").map(move |it| (group.clone(), it)))
    };
    rules.flat_map(pairs).collect()
}

impl Installed {
    /// For a command that has no rule flags.
    pub fn assumed(settings: Settings) -> Self {
        Self { settings, readable: None }
    }

    /// The gate lets through what it may not read.
    pub fn gate_reads(&self, api: &Api, key: &ObjectKey) -> bool {
        let plural = api.discovery().get(&key.kind()).map(|resource| resource.plural.clone());
        self.readable
            .as_ref()
            .zip(plural)
            .is_none_or(|(readable, plural)| readable.contains(&(key.group().into(), plural)))
    }
}
