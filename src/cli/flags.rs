//! The flags that several subcommands share, and the settings that they stand for.

use std::time::Duration;

use clap::{Args, FromArgMatches, ValueEnum};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;

use crate::{
    assess::audit::Scope,
    findings::{Accepted, Report},
    inspect::reader::Reader,
    model::{
        object::{Kind, ReleaseId},
        settings::{Mode, OnTakeover, Rule, Settings},
    },
    simulate::helm::Program,
};

pub use crate::model::object::namespace_name as namespace;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Rules")]
pub struct RuleFlags {
    /// In audit mode nothing is changed or denied; titledeed warns, logs and counts instead
    #[arg(long, env = "TITLEDEED_MODE", value_enum, default_value = "enforce")]
    mode: Mode,

    /// Rules, or backfill, to keep in audit mode while the rest enforce. Separate them with commas
    #[arg(long, env = "TITLEDEED_AUDIT_RULES", value_enum, value_delimiter = ',', value_name = "RULE")]
    audit_rules: Vec<Rule>,

    /// Kinds to guard besides ConfigMap, HelmRelease and ClusterIssuer, separated by commas
    #[arg(long, env = "TITLEDEED_GUARD", value_delimiter = ',', value_name = "KIND.GROUP")]
    guard: Vec<Kind>,

    /// Kinds whose ownership keys are repaired at admission only, unless a controller owns the object. Separate them with commas
    #[arg(long, env = "TITLEDEED_COMMON_KINDS", value_delimiter = ',', value_name = "KIND.GROUP")]
    common_kinds: Vec<Kind>,

    /// Namespaces to leave alone, separated by commas. titledeed's own is always excluded
    #[arg(long, env = "TITLEDEED_EXCLUDE_NAMESPACES", value_delimiter = ',', value_name = "NAMESPACE")]
    #[arg(default_value = "kube-system", value_parser = namespace)]
    exclude_namespaces: Vec<String>,

    /// Act only in namespaces that match this label selector, given as JSON
    #[arg(long, env = "TITLEDEED_NAMESPACE_SELECTOR", value_name = "JSON", value_parser = selector)]
    namespace_selector: Option<Selector>,

    /// Backfill only objects that match this label selector, given as JSON
    #[arg(long, env = "TITLEDEED_OBJECT_SELECTOR", value_name = "JSON", value_parser = selector)]
    object_selector: Option<Selector>,

    /// What to do when a release takes an object that another still lists
    #[arg(long, env = "TITLEDEED_ON_TAKEOVER", value_enum, default_value = "warn")]
    on_takeover: OnTakeover,

    /// Namespaces whose release records speak for objects anywhere, separated by commas; * trusts all
    #[arg(long, env = "TITLEDEED_TRUSTED_NAMESPACES", value_delimiter = ',', value_name = "NAMESPACE")]
    #[arg(default_value = "flux-system", value_parser = namespace_or_all)]
    trusted_namespaces: Vec<String>,

    /// How long an uninstalled release keeps its claims; 0 turns this off
    #[arg(long, env = "TITLEDEED_REMEMBER", default_value = "1h", value_name = "DURATION")]
    #[arg(value_parser = humantime::parse_duration)]
    remember: Duration,
}

impl RuleFlags {
    pub fn settings(&self, own_namespace: &str) -> Settings {
        let flags = self.clone();
        Settings {
            mode: flags.mode,
            audit_rules: flags.audit_rules,
            guard: flags.guard,
            common_kinds: flags.common_kinds,
            exclude_namespaces: flags.exclude_namespaces,
            namespace_selector: flags.namespace_selector,
            object_selector: flags.object_selector,
            on_takeover: flags.on_takeover,
            trusted_namespaces: flags.trusted_namespaces,
            remember: flags.remember,
            own_namespace: own_namespace.into(),
        }
    }

    /// Reads `arguments`, and no environment variable.
    pub fn parse(arguments: &[&str]) -> Result<Self, clap::Error> {
        let command = Self::augment_args(clap::Command::new("titledeed")).mut_args(|arg| arg.env(None));
        Self::from_arg_matches(&command.no_binary_name(true).try_get_matches_from(arguments)?)
    }
}

/// The settings of a command that has no rule flags. Such a command checks all that it is given, in any namespace.
pub fn default_settings() -> anyhow::Result<Settings> {
    Ok(RuleFlags::parse(&["--exclude-namespaces="])?.settings(""))
}

/// What `audit` and `list` look at.
#[derive(Args, Debug)]
pub struct Selection {
    /// Only this release
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    release: Option<String>,

    /// Every namespace. That is the default, except under Helm, which always passes its plugins a namespace
    #[arg(short = 'A', long, conflicts_with_all = ["release", "namespace"])]
    all_namespaces: bool,
}

impl Selection {
    pub fn scope(&self, reader: &Reader) -> anyhow::Result<Scope> {
        let release = self.release.as_ref().map(|name| release(name, &reader.namespace)).transpose()?;
        let namespace = match &release {
            Some(release) => Some(release.namespace.to_string()),
            None if self.all_namespaces => None,
            None => reader.given_namespace.clone(),
        };
        Ok(Scope { namespace, release, ..Scope::default() })
    }
}

#[derive(Args, Debug)]
pub struct Accept {
    /// Findings to print as notes, with no effect on the exit code. Separate them with commas
    #[arg(long, value_delimiter = ',', value_name = "CODE[:KIND/[NAMESPACE/]NAME]")]
    pub accept: Vec<Accepted>,
}

impl Accept {
    pub fn apply(&self, report: &mut Report) {
        report.accept(|finding| self.accept.iter().any(|accepted| accepted.covers(finding)));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum HelmVersion {
    #[value(name = "3")]
    V3,
    #[value(name = "4")]
    V4,
}

impl From<HelmVersion> for Program {
    fn from(version: HelmVersion) -> Self {
        match version {
            HelmVersion::V3 => Self::HELM_3,
            HelmVersion::V4 => Self::HELM_4,
        }
    }
}

pub fn release(text: &str, default_namespace: &str) -> anyhow::Result<ReleaseId> {
    ReleaseId::named(text, default_namespace)
}

fn namespace_or_all(text: &str) -> Result<String, &'static str> {
    if text.trim() == "*" { Ok("*".into()) } else { namespace(text) }
}

fn selector(json: &str) -> Result<Selector, String> {
    let fields: serde_json::Map<_, _> =
        serde_json::from_str(json).map_err(|cause| format!("not a JSON object: {cause}"))?;
    // A misspelt field would otherwise select everything.
    if let Some(unknown) =
        fields.keys().find(|key| !matches!(key.as_str(), "matchLabels" | "matchExpressions"))
    {
        return Err(format!("unknown field {unknown:?}; expected matchLabels or matchExpressions"));
    }
    let selector: LabelSelector = serde_json::from_value(fields.into()).map_err(|cause| cause.to_string())?;
    Selector::try_from(selector).map_err(|cause| cause.to_string())
}
