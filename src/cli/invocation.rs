//! Running as a plugin of Helm or kubectl, and taking Helm's command line as it stands.

use std::{ffi::OsString, path::Path};

use clap::{CommandFactory, FromArgMatches, error::ErrorKind};

use super::{Cli, plan};
use crate::{
    findings,
    helm::{environment, request::VERBS},
    model::text::printable,
};

impl Cli {
    /// Exits with clap's message if the command line is wrong.
    pub fn from_environment() -> Self {
        let mut line: Vec<OsString> = std::env::args_os().collect();
        let is_kubectl = line
            .first()
            .and_then(|path| Path::new(path).file_stem())
            .is_some_and(|name| name == "kubectl-titledeed");
        let host = if is_kubectl { Some("kubectl") } else { environment::is_plugin().then_some("helm") };
        let mut command = Self::command();
        if let Some(host) = host {
            findings::set_program(host);
            command = command.bin_name(format!("{host} titledeed")).before_help(format!(
                "To preview a Helm command, put `titledeed` into it. Add --fix to remove what would make it fail.\n  \
                 {host} titledeed install RELEASE CHART [FLAGS]\n  \
                 {host} titledeed upgrade RELEASE CHART [FLAGS]\n  \
                 {host} titledeed rollback RELEASE [REVISION]\n  \
                 {host} titledeed uninstall RELEASE"
            ));
        }
        // `helm titledeed upgrade ...` is `titledeed plan upgrade ...`.
        if line.get(1).is_some_and(|word| VERBS.iter().any(|verb| word == verb)) {
            line.insert(1, "plan".into());
        }
        if line.get(1).is_some_and(|word| word == "plan") {
            let words: Result<Vec<_>, _> = line.drain(2..).map(OsString::into_string).collect();
            let separated = match words {
                Ok(words) => plan::separate_helm_arguments(&words),
                Err(_) => Err("an argument is not UTF-8".into()),
            };
            match separated {
                Ok(words) => line.extend(words.into_iter().map(Into::into)),
                Err(cause) => command.error(ErrorKind::InvalidValue, printable(&cause)).exit(),
            }
        }
        Self::from_arg_matches(&command.get_matches_from(line)).unwrap_or_else(|error| error.exit())
    }
}

/// The completions of the last of `words`, one to a line.
pub fn complete(words: &[String]) -> String {
    let mut cli = Cli::command();
    let partial = words.last().map_or("", String::as_str);
    cli.build();
    let mut choices: Vec<String> = match words {
        [] | [_] => {
            let own = cli
                .get_subcommands()
                .filter(|command| !command.is_hide_set())
                .map(|command| command.get_name());
            VERBS.into_iter().take(4).chain(own).map(Into::into).collect()
        }
        [first, ..] if partial.starts_with('-') => {
            let command = cli.find_subcommand(if VERBS.contains(&&**first) { "plan" } else { first });
            command
                .into_iter()
                .flat_map(|command| command.get_arguments())
                .filter_map(|flag| Some(format!("--{}", flag.get_long()?)))
                .collect()
        }
        [first, _] if first == "plan" => VERBS.into_iter().take(4).map(Into::into).collect(),
        _ => Vec::new(),
    };
    choices.retain(|choice| choice.starts_with(partial));
    choices.into_iter().map(|choice| choice + "\n").collect()
}
