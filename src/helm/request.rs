//! What Helm's command line asks for: the release, the operation and the cluster.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};

use super::{arguments::Arguments, environment};
use crate::{
    cluster::connection::Connection,
    model::{helm::Driver, object::namespace_name},
    simulate::helm::{HelmOptions, Program},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Install,
    Upgrade,
    /// To this revision, or to the one before the newest.
    Rollback(Option<u32>),
    Uninstall,
}

const DEFAULT_HISTORY_MAX: usize = 10;

/// Each word for an operation, Helm's aliases included.
pub const VERBS: [&str; 7] = ["install", "upgrade", "rollback", "uninstall", "un", "del", "delete"];

/// The operation and the release's name.
pub fn operation(arguments: &Arguments) -> anyhow::Result<(Verb, &str)> {
    ensure!(
        !arguments.has("generate-name") && arguments.value("name-template").is_none(),
        "give the release a name; a generated one cannot be previewed"
    );
    let words: Vec<_> = arguments.words.iter().map(String::as_str).collect();
    // No word is quoted back, since after a flag that we do not know it may be a value.
    Ok(match words[..] {
        ["install", name, _] => (Verb::Install, name),
        ["upgrade", name, _] => (Verb::Upgrade, name),
        ["rollback", name] | ["rollback", name, "0"] => (Verb::Rollback(None), name),
        ["rollback", name, revision] => {
            (Verb::Rollback(Some(revision.parse().ok().context("the revision is not a number")?)), name)
        }
        ["uninstall" | "un" | "del" | "delete", name] => (Verb::Uninstall, name),
        _ => bail!(
            "expected install RELEASE CHART, upgrade RELEASE CHART, rollback RELEASE [REVISION] or uninstall RELEASE"
        ),
    })
}

/// Every flag that says where the cluster is, or who asks, is honoured or refused.
pub fn connection(arguments: &Arguments) -> anyhow::Result<Connection> {
    let mut connection = Connection::default();
    for flag in &arguments.flags {
        let value = flag.value.clone().filter(|value| !value.is_empty());
        let overrides = &mut connection.overrides;
        match flag.name.as_str() {
            "kubeconfig" => connection.kubeconfig = value.map(Into::into),
            "namespace" => {
                connection.namespace =
                    value.map(|name| namespace_name(&name)).transpose().map_err(anyhow::Error::msg)?
            }
            "kube-context" => connection.context = value,
            "kube-apiserver" => overrides.api_server = value,
            "kube-token" => overrides.token = value,
            "kube-as-user" => overrides.as_user = value,
            "kube-as-group" => overrides.as_groups.extend(value),
            "kube-ca-file" => overrides.ca_file = value.map(Into::into),
            "kube-tls-server-name" => overrides.tls_server_name = value,
            "kube-insecure-skip-tls-verify" => overrides.insecure_skip_tls_verify = arguments.has(&flag.name),
            name => ensure!(!name.starts_with("kube-"), "titledeed cannot honour --{name}"),
        }
    }
    environment::apply(&mut connection)?;
    Ok(connection)
}

pub fn driver() -> anyhow::Result<Driver> {
    match std::env::var("HELM_DRIVER").unwrap_or_default().as_str() {
        "" | "secret" | "secrets" => Ok(Driver::Secret),
        "configmap" | "configmaps" => Ok(Driver::ConfigMap),
        other => bail!("HELM_DRIVER is {other}, and only releases in Secrets or ConfigMaps can be read"),
    }
}

pub fn options(arguments: &Arguments, program: Program) -> HelmOptions {
    HelmOptions {
        program,
        take_ownership: arguments.has("take-ownership"),
        force_conflicts: arguments.has("force-conflicts"),
        overwrites: arguments.has("force") || arguments.has("force-replace"),
        server_side: match arguments.value("server-side") {
            Some("auto") => None,
            _ => arguments.switch("server-side"),
        },
        keeps_history: arguments.has("keep-history"),
        orphans: arguments.value("cascade") == Some("orphan"),
        runs_hooks: !arguments.has("no-hooks"),
        installs_crds: !arguments.has("skip-crds"),
        creates_namespace: arguments.has("create-namespace"),
        cleans_up_on_failure: arguments.has("cleanup-on-fail"),
        undoes_failure: arguments.has("atomic") || arguments.has("rollback-on-failure"),
    }
}

/// The pairs of every `--labels`.
pub fn labels(arguments: &Arguments) -> BTreeMap<String, String> {
    let values =
        arguments.flags.iter().filter(|flag| flag.name == "labels").filter_map(|flag| flag.value.as_deref());
    let pairs = values.flat_map(|value| value.split(',')).filter_map(|pair| pair.split_once('='));
    pairs.map(|(key, value)| (key.into(), value.into())).collect()
}

/// Whether Helm deletes the oldest record before it stores one beside these.
pub fn prunes(arguments: &Arguments, records: usize) -> bool {
    let given =
        arguments.value("history-max").map(String::from).or_else(|| std::env::var("HELM_MAX_HISTORY").ok());
    let limit = given.and_then(|limit| limit.parse().ok()).unwrap_or(DEFAULT_HISTORY_MAX);
    // Zero means no limit.
    limit != 0 && records >= limit
}
