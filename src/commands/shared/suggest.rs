//! Commands to show to the user, quoted for a POSIX shell and aimed at the cluster that was read.

use super::connection::Connection;
use crate::{helm::Identity, object::ObjectKey};

pub fn shell(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quoted = |word: &str| {
        let is_plain =
            !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=,@".contains(c));
        if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    words.into_iter().map(|word| quoted(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// `KIND/NAME`, as kubectl takes it too.
pub fn name(key: &ObjectKey) -> String {
    format!("{}/{}", key.kind().to_string().to_lowercase(), key.name())
}

impl Connection {
    /// An empty namespace adds no `-n`.
    pub fn suggest(&self, words: &[&str], namespace: &str) -> String {
        let kubeconfig = self.kubeconfig.as_ref().map(|path| path.display().to_string());
        let context_flag = if words.first() == Some(&"helm") { "--kube-context" } else { "--context" };
        let flags = [
            ("-n", Some(namespace).filter(|name| !name.is_empty())),
            (context_flag, self.context.as_deref()),
            ("--kubeconfig", kubeconfig.as_deref()),
        ];
        shell(
            words
                .iter()
                .copied()
                .chain(flags.into_iter().filter_map(|(flag, value)| Some([flag, value?])).flatten()),
        )
    }

    pub fn suggest_adopt(&self, key: &ObjectKey, release: &Identity) -> String {
        self.suggest(&["titledeed", "adopt", &name(key), "--release", &release.to_string()], key.namespace())
    }

    pub fn suggest_move(&self, key: &ObjectKey, release: &Identity) -> String {
        self.suggest(&["titledeed", "move", &name(key), "--to", &release.to_string()], key.namespace())
    }

    pub fn suggest_disown(&self, key: &ObjectKey) -> String {
        self.suggest(&["titledeed", "disown", &name(key)], key.namespace())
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
