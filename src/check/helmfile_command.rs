//! Runs helmfile.

use std::{collections::BTreeMap, ffi::OsStr, fs, path::Path, process::Command};

use anyhow::{Context, ensure};

use super::batch::{Batch, locate};
use crate::{
    assess::files::Bundle,
    cluster::connection::Connection,
    findings::shell,
    helm::helmfile,
    model::helm::helmfile::{Declaration, StateFile},
    system::manifests,
    system::{input, progress::progress, scratch},
};

/// Helmfile prints no boundary between releases, so each gets a folder. The `_` keeps an empty part.
const FOLDERS: &str = "{{ .OutputDir }}/{{ .State.AbsPathSHA1 }}/_{{ urlquery .Release.KubeContext }}\
                       /_{{ urlquery .Release.Namespace }}/_{{ urlquery .Release.Name }}";

pub struct Helmfile<'a> {
    pub path: &'a Path,
    pub environment: Option<&'a str>,
    pub connection: &'a Connection,
    /// Takes Helmfile's own messages, if the user asked for them.
    pub show_errors: Option<fn(&str)>,
}

impl Helmfile<'_> {
    fn arguments(&self, verb: &str) -> Vec<String> {
        let flags = [
            ("file", Some(self.path.display().to_string())),
            ("environment", self.environment.map(Into::into)),
            ("kube-context", self.connection.context.clone()),
            ("kubeconfig", self.connection.kubeconfig.as_ref().map(|path| path.display().to_string())),
            ("namespace", self.connection.namespace.clone()),
        ];
        flags
            .into_iter()
            .filter_map(|(flag, value)| Some([format!("--{flag}"), value?]))
            .flatten()
            .chain([verb.into()])
            .collect()
    }

    /// Its messages are shown only on request: a template error prints the lines around it, secrets included.
    fn run(&self, verb: &str, more: &[&OsStr]) -> anyhow::Result<Vec<u8>> {
        let output = scratch::run(Command::new("helmfile").args(self.arguments(verb)).args(more), &[])
            .context("cannot run helmfile; is it on PATH?")?;
        let mut hint = String::new();
        if let Some(show) = self.show_errors {
            show(&String::from_utf8_lossy(&output.stderr));
        } else {
            let by_hand = shell(self.arguments(verb));
            hint = format!("; to see why, add --show-helmfile-errors, or run: helmfile {by_hand}");
        }
        // A failed build still prints the earlier states as valid YAML. Past the limit, we cut it short.
        let is_cut = output.stdout.len() as u64 > input::MAX_BYTES;
        ensure!(output.status.success() || is_cut, "helmfile {verb} failed ({}){hint}", output.status);
        Ok(output.stdout)
    }

    pub fn read(&self) -> anyhow::Result<Batch> {
        let states = locate(self.build()?);
        let mut batch = Batch::default();
        match self.template(&states) {
            Ok(by_context) => batch.clusters.extend(by_context),
            Err(cause) => batch.unrendered = Some(format!("{cause:#}")),
        }
        Ok(Batch { states, environment: self.environment.map(Into::into), ..batch })
    }

    fn build(&self) -> anyhow::Result<Vec<StateFile>> {
        let _bar = progress("Running helmfile build", 1);
        let printed = self.run("build", &[])?;
        let from_variable = std::env::var("HELMFILE_ENVIRONMENT").ok();
        let environment = self.environment.or(from_variable.as_deref()).unwrap_or("default");
        let states =
            helmfile::states(&input::from_reader("the output of helmfile build", &*printed)?, environment)?;
        ensure!(
            states.iter().any(|state| !state.releases.is_empty()),
            "{} declares no releases",
            self.path.display()
        );
        Ok(states)
    }

    /// The rendered releases of each kube context.
    fn template(&self, states: &[StateFile]) -> anyhow::Result<BTreeMap<String, Vec<Bundle>>> {
        let _bar = progress("Running helmfile template", 1);
        let scratch = scratch::private_folder()?;
        let flags = ["--include-crds", "--output-dir-template", FOLDERS, "--output-dir"].map(OsStr::new);
        self.run("template", &[&flags[..], &[scratch.path().as_os_str()]].concat())?;

        let mut by_release = BTreeMap::<_, Vec<_>>::new();
        let walk = ignore::WalkBuilder::new(scratch.path())
            .standard_filters(false)
            .sort_by_file_name(Ord::cmp)
            .build();
        let paths =
            walk.map(|entry| entry.map(ignore::DirEntry::into_path)).collect::<Result<Vec<_>, _>>()?;
        for file in paths.into_iter().filter(|path| path.is_file()) {
            let relative = file.strip_prefix(scratch.path())?;
            let parts: Vec<_> = relative.iter().map(|part| part.to_string_lossy()).collect();
            let [state, context, namespace, name, template @ ..] = parts.as_slice() else { continue };
            let [context, namespace, name] = [context, namespace, name].map(|part| {
                let encoded = part.strip_prefix('_').unwrap_or(part).replace('+', " ");
                percent_encoding::percent_decode_str(&encoded).decode_utf8_lossy().into_owned()
            });
            let environment =
                self.environment.map(|name| format!(" in environment {name}")).unwrap_or_default();
            let label = format!("{} of release {name}{environment}", template.join("/"));
            let objects = manifests::manifest(input::from_reader(&label, fs::File::open(&file)?)?)?;
            by_release.entry((context, namespace, name, state.to_string())).or_default().extend(objects);
        }

        let mut by_context = BTreeMap::<_, Vec<_>>::new();
        for ((mut context, namespace, name, _), objects) in by_release {
            // A release without a context of its own has its environment's.
            let declared = states.iter().flat_map(|state| &state.releases).map(|release| &release.id);
            let alike: Vec<_> = declared.filter(|id| id.name == name && id.namespace == namespace).collect();
            let has_own_context = alike.iter().any(|id| id.context == context);
            if !has_own_context && let Some(id) = alike.first() {
                context.clone_from(&id.context);
            }
            let namespace = Some(namespace).filter(|name| !name.is_empty());
            by_context.entry(context).or_default().push(Bundle {
                name: Some(name),
                namespace,
                objects,
                ..Bundle::default()
            });
        }
        for Declaration { id, .. } in
            states.iter().flat_map(|state| &state.releases).filter(|release| release.is_uninstalled)
        {
            let name = Some(id.name.clone());
            let namespace = Some(id.namespace.clone()).filter(|name| !name.is_empty());
            by_context.entry(id.context.clone()).or_default().push(Bundle {
                name,
                namespace,
                is_uninstalled: true,
                ..Bundle::default()
            });
        }
        Ok(by_context)
    }
}
