//! Fixes, and the other commands that we suggest. Each is quoted for a POSIX shell, and names the cluster that was read.

use std::{collections::BTreeMap, fmt, sync::OnceLock};

use serde::{Serialize, Serializer};

use crate::model::object::{KUSTOMIZATION, ObjectKey, ReleaseId};

/// Joins the words into a command line, quoting where needed.
pub fn shell(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let words: Vec<_> = words.into_iter().collect();
    // Only a NUL can fail, and that is escaped like any control character when the text is shown.
    shlex::Quoter::new().allow_nul(true).join(words.iter().map(AsRef::as_ref)).unwrap_or_default()
}

/// `KIND/NAME`, in the form that both kubectl and titledeed accept.
pub fn kubectl_name(key: &ObjectKey) -> String {
    format!("{}/{}", key.kind().to_string().to_lowercase(), key.name())
}

static PROGRAM: OnceLock<[&str; 2]> = OnceLock::new();

/// Makes suggested commands start with `HOST titledeed`. When we run as a plugin, `titledeed` may not be on PATH.
pub fn set_program(host: &'static str) {
    PROGRAM.get_or_init(|| [host, "titledeed"]);
}

fn program() -> &'static [&'static str] {
    PROGRAM.get().map_or(&["titledeed"], |words| words)
}

/// A change that is safe to make without thought. `change::Plan::add_fixes` plans its writes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fix {
    /// Gives the object to the release, and frees the fields on which that release would conflict.
    Adopt(ObjectKey, ReleaseId),
    /// Takes the object from the releases that list it, and gives it to this release. None takes it out of Helm.
    HandOver(ObjectKey, Option<ReleaseId>),
    /// Marks the release's stuck revision as failed.
    Unlock(ReleaseId),
    /// Gives the object this apiVersion in the release's stored manifest. None removes it from the manifest.
    RewriteApiVersion(ObjectKey, ReleaseId, Option<String>),
    /// Writes the CRD as the chart has it in `crds/`.
    ApplyCrd(ObjectKey),
    /// Deletes an object whose immutable fields the chart changes, so that Helm creates it again.
    Recreate(ObjectKey),
    /// Gives the entries of the object's managedFields an apiVersion that its CRD has.
    RewriteManagedFields(ObjectKey),
}

/// A fix, as a command for one cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FixCommand {
    pub action: Fix,
    commands: Commands,
}

/// `titledeed VERB SUBJECTS... FLAGS...`.
struct FixLine {
    verb: &'static str,
    /// Objects, or a release.
    subjects: Vec<String>,
    flags: Vec<String>,
}

impl FixLine {
    fn to_shell(&self) -> String {
        let mut words = program().to_vec();
        words.push(self.verb);
        words.extend(self.subjects.iter().chain(&self.flags).map(String::as_str));
        shell(words)
    }
}

impl FixCommand {
    fn line(&self) -> FixLine {
        let line = |verb, subject: String, flags: &[&str], namespace: &str| FixLine {
            verb,
            subjects: vec![subject],
            flags: self.commands.words(flags, namespace),
        };
        let on_object =
            |verb, key: &ObjectKey, flags: &[&str]| line(verb, kubectl_name(key), flags, key.namespace());
        match &self.action {
            Fix::Adopt(key, release) => on_object("adopt", key, &["--release", &release.to_string()]),
            Fix::HandOver(key, Some(to)) => on_object("move", key, &["--to", &to.to_string()]),
            Fix::HandOver(key, None) => on_object("disown", key, &[]),
            Fix::Unlock(release) => line("unlock", release.name.to_string(), &[], &release.namespace),
            Fix::RewriteApiVersion(_, release, _) => {
                line("audit", "--fix".into(), &["--release", &release.name], &release.namespace)
            }
            // These need the chart, so a finding never prints them as a command.
            Fix::ApplyCrd(_) | Fix::Recreate(_) | Fix::RewriteManagedFields(_) => {
                FixLine { verb: "plan", subjects: vec!["--fix".into()], flags: Vec::new() }
            }
        }
    }

    /// The command lines for the fixes. Fixes that differ only in their object become one command.
    pub fn merged<'a>(fixes: impl IntoIterator<Item = &'a Self>) -> Vec<String> {
        let mut lines: Vec<FixLine> = Vec::new();
        for fix in fixes {
            let new = fix.line();
            let takes_many_subjects = !matches!(fix.action, Fix::Unlock(_));
            let can_join = |known: &&mut FixLine| {
                known.verb == new.verb
                    && known.flags == new.flags
                    && (takes_many_subjects || known.subjects == new.subjects)
            };
            let Some(known) = lines.iter_mut().find(can_join) else {
                lines.push(new);
                continue;
            };
            for subject in new.subjects {
                if !known.subjects.contains(&subject) {
                    known.subjects.push(subject);
                }
            }
        }
        lines.iter().map(FixLine::to_shell).collect()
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
    /// Appends the flags that select the namespace and the cluster. An empty namespace adds no `-n`.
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

    /// A command of another program, such as kubectl or helm, whose name is the first word.
    pub fn line(&self, words: &[&str], namespace: &str) -> String {
        shell(self.words(words, namespace))
    }

    /// A titledeed command. The first word is the subcommand.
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

    pub fn fix(&self, action: Fix) -> FixCommand {
        FixCommand { action, commands: self.clone() }
    }

    pub fn hand_over(&self, key: &ObjectKey, to: Option<&ReleaseId>) -> FixCommand {
        self.fix(Fix::HandOver(key.clone(), to.cloned()))
    }

    /// The command that makes a Kustomization or an Application apply its objects now.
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
