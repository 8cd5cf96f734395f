//! Fixes, and the other commands that we show: quoted for a POSIX shell and aimed at the cluster that was read.

use std::{collections::BTreeMap, fmt, sync::OnceLock};

use serde::{Serialize, Serializer};

use crate::model::object::{KUSTOMIZATION, ObjectKey, ReleaseId};

pub fn shell(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let words: Vec<_> = words.into_iter().collect();
    // Only a NUL can fail, and that is escaped like any control character when the text is shown.
    shlex::Quoter::new().allow_nul(true).join(words.iter().map(AsRef::as_ref)).unwrap_or_default()
}

/// `KIND/NAME`, as kubectl takes it too.
pub fn kubectl_name(key: &ObjectKey) -> String {
    format!("{}/{}", key.kind().to_string().to_lowercase(), key.name())
}

static PROGRAM: OnceLock<[&str; 2]> = OnceLock::new();

/// Says that we run as a plugin of `host`, where `titledeed` alone may not be on PATH.
pub fn set_program(host: &'static str) {
    PROGRAM.get_or_init(|| [host, "titledeed"]);
}

fn program() -> &'static [&'static str] {
    PROGRAM.get().map_or(&["titledeed"], |words| words)
}

/// A change that is safe to make without thought. `change::Plan::cure` makes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fix {
    /// Gives the object to the release, and frees the fields on which that release would conflict.
    Adopt(ObjectKey, ReleaseId),
    /// Takes the object from the releases that list it, for this release or out of Helm.
    HandOver(ObjectKey, Option<ReleaseId>),
    Unlock(ReleaseId),
    /// Gives the object this apiVersion in the release's stored manifest. With none, it leaves that manifest.
    RewriteApiVersion(ObjectKey, ReleaseId, Option<String>),
    /// Writes the CRD as the chart has it in `crds/`.
    ApplyCrd(ObjectKey),
    /// Deletes an object whose immutable fields the chart changes, so that Helm creates it again.
    Recreate(ObjectKey),
    /// Gives the entries of the object's managedFields an apiVersion that its CRD has.
    RewriteManagedFields(ObjectKey),
}

/// A cure, as a command for one cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FixCommand {
    pub cure: Fix,
    commands: Commands,
}

impl FixCommand {
    /// The verb, the object or release, and the flags.
    fn parts(&self) -> (&'static str, String, Vec<String>) {
        let on = |verb, key: &ObjectKey, flags: &[&str]| {
            (verb, kubectl_name(key), self.commands.words(flags, key.namespace()))
        };
        match &self.cure {
            Fix::Adopt(key, release) => on("adopt", key, &["--release", &release.to_string()]),
            Fix::HandOver(key, Some(to)) => on("move", key, &["--to", &to.to_string()]),
            Fix::HandOver(key, None) => on("disown", key, &[]),
            Fix::Unlock(release) => {
                ("unlock", release.name.to_string(), self.commands.words(&[], &release.namespace))
            }
            Fix::RewriteApiVersion(_, release, _) => (
                "audit",
                "--fix".into(),
                self.commands.words(&["--release", &release.name], &release.namespace),
            ),
            // These need the chart, so a finding never prints them as a command.
            Fix::ApplyCrd(_) | Fix::Recreate(_) | Fix::RewriteManagedFields(_) => {
                ("plan", "--fix".into(), Vec::new())
            }
        }
    }

    /// Fixes that differ only in their object become one command.
    pub fn merged<'a>(fixes: impl IntoIterator<Item = &'a Self>) -> Vec<String> {
        let mut commands: Vec<(_, Vec<String>, _)> = Vec::new();
        for fix in fixes {
            let (verb, subject, flags) = fix.parts();
            let takes_many = !matches!(fix.cure, Fix::Unlock(_));
            let alike = commands
                .iter_mut()
                .find(|it| (it.0, &it.2) == (verb, &flags) && (takes_many || it.1.contains(&subject)));
            match alike {
                Some((_, subjects, _)) if subjects.contains(&subject) => {}
                Some((_, subjects, _)) => subjects.push(subject),
                None => commands.push((verb, vec![subject], flags)),
            }
        }
        let line = |(verb, subjects, flags): &(&str, Vec<String>, Vec<String>)| {
            shell(
                program()
                    .iter()
                    .chain([verb])
                    .copied()
                    .chain(subjects.iter().chain(flags).map(String::as_str)),
            )
        };
        commands.iter().map(line).collect()
    }
}

impl fmt::Display for FixCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Self::merged([self]).concat())
    }
}

impl Serialize for FixCommand {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

/// Builds commands for one cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Commands {
    pub context: Option<String>,
    pub kubeconfig: Option<String>,
}

impl Commands {
    /// An empty namespace adds no `-n`.
    fn words(&self, words: &[&str], namespace: &str) -> Vec<String> {
        let context_flag = if words.first() == Some(&"helm") { "--kube-context" } else { "--context" };
        let flags = [
            ("-n", Some(namespace).filter(|name| !name.is_empty())),
            (context_flag, self.context.as_deref()),
            ("--kubeconfig", self.kubeconfig.as_deref()),
        ];
        let flags = flags.into_iter().filter_map(|(flag, value)| Some([flag, value?])).flatten();
        words.iter().copied().chain(flags).map(String::from).collect()
    }

    pub fn line(&self, words: &[&str], namespace: &str) -> String {
        shell(self.words(words, namespace))
    }

    /// One of our own commands.
    pub fn own(&self, words: &[&str], namespace: &str) -> String {
        format!("{} {}", shell(program()), self.line(words, namespace))
    }

    /// `kubectl VERB OBJECTS... LAST`, once for each namespace.
    pub fn kubectl<'a>(
        &self,
        verb: &str,
        keys: impl IntoIterator<Item = &'a ObjectKey>,
        last: &str,
    ) -> String {
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        for key in keys {
            by_namespace.entry(key.namespace()).or_default().push(kubectl_name(key));
        }
        let lines = by_namespace.iter().map(|(namespace, names)| {
            let words = ["kubectl", verb].into_iter().chain(names.iter().map(String::as_str)).chain([last]);
            self.line(&words.collect::<Vec<_>>(), namespace)
        });
        lines.collect::<Vec<_>>().join(" && ")
    }

    pub fn fix(&self, cure: Fix) -> FixCommand {
        FixCommand { cure, commands: self.clone() }
    }

    pub fn hand_over(&self, key: &ObjectKey, to: Option<&ReleaseId>) -> FixCommand {
        self.fix(Fix::HandOver(key.clone(), to.cloned()))
    }

    /// The command that has a Kustomization or an Application apply its objects now.
    pub fn sync(&self, tool: &ObjectKey) -> String {
        if tool.is(&KUSTOMIZATION) {
            return self.line(&["flux", "reconcile", "kustomization", tool.name()], tool.namespace());
        }
        shell(["argocd", "app", "sync", tool.name()])
    }

    /// `flux VERB helmrelease NAME`.
    pub fn flux(&self, verb: &str, helm_release: &ObjectKey) -> String {
        self.line(&["flux", verb, "helmrelease", helm_release.name()], helm_release.namespace())
    }
}
