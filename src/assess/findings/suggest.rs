//! Commands to show to the user, quoted for a POSIX shell and aimed at the cluster that was read.

use std::{collections::BTreeMap, fmt, sync::OnceLock};

use serde::{Serialize, Serializer};

use crate::model::object::{Identity, ObjectKey};

pub fn shell(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quoted = |word: &str| {
        let is_plain =
            !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=,@".contains(c));
        if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    words.into_iter().map(|word| quoted(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// `KIND/NAME`, as kubectl takes it too.
fn name(key: &ObjectKey) -> String {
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

/// A command that is safe to run as it stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fix {
    verb: &'static str,
    /// An object or a release.
    subject: String,
    flags: Vec<String>,
}

impl Fix {
    /// Fixes that differ only in their object become one command.
    pub fn merged<'a>(fixes: impl IntoIterator<Item = &'a Self>) -> Vec<String> {
        let mut commands: Vec<(&Self, Vec<&str>)> = Vec::new();
        for fix in fixes {
            let takes_many = fix.verb != "unlock";
            let is_alike = |first: &Self| {
                (first.verb, &first.flags) == (fix.verb, &fix.flags) && (takes_many || first == fix)
            };
            match commands.iter_mut().find(|(first, _)| is_alike(first)) {
                Some((_, subjects)) if subjects.contains(&&*fix.subject) => {}
                Some((_, subjects)) => subjects.push(&fix.subject),
                None => commands.push((fix, vec![&fix.subject])),
            }
        }
        commands.iter().map(|(fix, subjects)| fix.with(subjects)).collect()
    }

    fn with(&self, subjects: &[&str]) -> String {
        let flags = self.flags.iter().map(String::as_str);
        shell(program().iter().chain([&self.verb]).chain(subjects).copied().chain(flags))
    }
}

impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.with(&[&self.subject]))
    }
}

impl Serialize for Fix {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

/// Builds commands for one cluster.
#[derive(Clone, Debug, Default)]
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
            by_namespace.entry(key.namespace()).or_default().push(name(key));
        }
        let lines = by_namespace.iter().map(|(namespace, names)| {
            let words = ["kubectl", verb].into_iter().chain(names.iter().map(String::as_str)).chain([last]);
            self.line(&words.collect::<Vec<_>>(), namespace)
        });
        lines.collect::<Vec<_>>().join(" && ")
    }

    pub fn adopt(&self, key: &ObjectKey, release: &Identity) -> Fix {
        let flags = self.words(&["--release", &release.to_string()], key.namespace());
        Fix { verb: "adopt", subject: name(key), flags }
    }

    pub fn r#move(&self, key: &ObjectKey, release: &Identity) -> Fix {
        let flags = self.words(&["--to", &release.to_string()], key.namespace());
        Fix { verb: "move", subject: name(key), flags }
    }

    pub fn disown(&self, key: &ObjectKey) -> Fix {
        Fix { verb: "disown", subject: name(key), flags: self.words(&[], key.namespace()) }
    }

    pub fn unlock(&self, release: &Identity) -> Fix {
        Fix { verb: "unlock", subject: release.name.to_string(), flags: self.words(&[], &release.namespace) }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_shell_reads_back_exactly_the_words() {
        let words =
            ["plain/a.b", "", "two words", "$(echo a)", "`echo b`", "it's; echo c", "*", "~", "a\\b\"c"];
        let script = format!("printf '%s\\n' {}", super::shell(words));
        let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap().lines().collect::<Vec<_>>(), words);
    }
}
