//! Reads Helm's own command line, and picks our flags out of it.

/// Helm's flags that take the next word as their value. `--wait` and `--dry-run` take one only after `=`.
#[rustfmt::skip]
const WITH_VALUE: [&str; 50] = [
    "burst-limit", "ca-file", "cascade", "cert-file", "color", "colour", "content-cache", "description", "history-max",
    "key-file", "keyring", "kube-apiserver", "kube-as-group", "kube-as-user", "kube-ca-file", "kube-context",
    "kube-tls-server-name", "kube-token", "kubeconfig", "labels", "name-template", "namespace", "output", "password",
    "post-renderer", "post-renderer-args", "post-render-strategy", "qps", "registry-config", "repo", "repository-cache",
    "repository-config", "set", "set-file", "set-json", "set-literal", "set-string", "timeout", "username", "values",
    "version", "server-side",
    // Helm hides these, which belong to its logger.
    "alsologtostderrthreshold", "log-backtrace-at", "log-dir", "log-file", "log-file-max-size", "stderrthreshold", "v", "vmodule",
];

/// Helm's short flags, and our `-y`.
const SHORT: [(char, &str); 9] = [
    ('f', "values"),
    ('g', "generate-name"),
    ('h', "help"),
    ('i', "install"),
    ('l', "labels"),
    ('n', "namespace"),
    ('o', "output"),
    ('v', "v"),
    ('y', "yes"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flag {
    /// The long name, without its dashes.
    pub name: String,
    pub value: Option<String>,
}

impl Flag {
    /// The flag as one word, such as `--set=a=b`.
    pub fn word(&self) -> String {
        self.value
            .as_ref()
            .map_or_else(|| format!("--{}", self.name), |value| format!("--{}={value}", self.name))
    }

    /// The same, always with a value. Otherwise a flag that wants a value could take our `--dry-run` for it.
    pub fn word_with_value(&self) -> String {
        format!("--{}={}", self.name, self.value.as_deref().unwrap_or("true"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Arguments {
    /// The first is the operation.
    pub words: Vec<String>,
    pub flags: Vec<Flag>,
}

/// The flags in one word, each with the value that is attached to it: `--set=a=b`, `-nui` or `-if`.
fn flags_in(word: &str, takes_value: impl Fn(&str) -> bool) -> Result<Vec<Flag>, String> {
    let flag = |name: &str, value: Option<&str>| Flag { name: name.into(), value: value.map(String::from) };
    if let Some(long) = word.strip_prefix("--") {
        return Ok(vec![match long.split_once('=') {
            Some((name, value)) => flag(name, Some(value)),
            None => flag(long, None),
        }]);
    }
    let mut flags = Vec::new();
    let mut letters = word.strip_prefix('-').unwrap_or_default().chars();
    while let Some(letter) = letters.next() {
        let known = SHORT.iter().find(|(short, _)| *short == letter);
        let (_, name) = known.ok_or_else(|| format!("Helm has no flag -{letter}"))?;
        let tail = letters.as_str();
        let value = match tail.strip_prefix('=') {
            None if !tail.is_empty() && takes_value(name) => Some(tail),
            value => value,
        };
        flags.push(flag(name, value));
        if value.is_some() {
            break;
        }
    }
    Ok(flags)
}

impl Arguments {
    /// `ours` are those of our flags that take a value. An error names the flag, and never a value.
    pub fn parse(line: &[String], ours: &[&str]) -> Result<Self, String> {
        let mut parsed = Self::default();
        let mut rest = line.iter();
        while let Some(word) = rest.next() {
            if word == "--" {
                parsed.words.extend(rest.by_ref().cloned());
                continue;
            }
            // In an install, `--server-side` is a switch.
            let is_install = parsed.words.first().is_some_and(|operation| operation == "install");
            let takes_value = |name: &str| {
                (WITH_VALUE.contains(&name) || ours.contains(&name)) && !(is_install && name == "server-side")
            };
            let flags = flags_in(word, takes_value)?;
            if flags.is_empty() {
                parsed.words.push(word.clone());
            }
            for mut flag in flags {
                if flag.value.is_none() && takes_value(&flag.name) {
                    let value = rest.next().ok_or_else(|| format!("--{} needs a value", flag.name))?;
                    flag.value = Some(value.clone());
                }
                parsed.flags.push(flag);
            }
        }
        Ok(parsed)
    }

    /// Takes the flags of these names out.
    pub fn remove(&mut self, names: &[&str]) -> Vec<Flag> {
        self.flags.extract_if(.., |flag| names.contains(&&*flag.name)).collect()
    }

    /// The last one wins, as in Helm.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.flags.iter().rfind(|flag| flag.name == name)?.value.as_deref()
    }

    /// None if the switch is not given.
    pub fn switch(&self, name: &str) -> Option<bool> {
        let value = self.flags.iter().rfind(|flag| flag.name == name)?.value.as_deref();
        Some(value.is_none_or(|value| matches!(value, "1" | "t" | "T" | "true" | "True" | "TRUE")))
    }

    pub fn has(&self, name: &str) -> bool {
        self.switch(name) == Some(true)
    }

    /// The flags, then the words after `--`.
    pub fn line(&self) -> Vec<String> {
        self.flags.iter().map(Flag::word).chain(["--".into()]).chain(self.words.iter().cloned()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<String, String> {
        let line: Vec<_> = line.split(' ').map(String::from).collect();
        Ok(Arguments::parse(&line, &["take-from"])?.line().join(" "))
    }

    #[test]
    fn flags_may_stand_anywhere_in_any_of_helms_spellings() {
        for (line, expected) in [
            ("upgrade -i web ./c -n ui", "--install --namespace=ui -- upgrade web ./c"),
            (
                "-nui upgrade -if v.yaml web -o=json c",
                "--namespace=ui --install --values=v.yaml --output=json -- upgrade web c",
            ),
            ("install --set --fix web --take-from old c", "--set=--fix --take-from=old -- install web c"),
            ("install --server-side web --wait c -f -", "--server-side --wait --values=- -- install web c"),
            ("upgrade --server-side false web c --set=a=b", "--server-side=false --set=a=b -- upgrade web c"),
            ("install web -- --odd", "-- install web --odd"),
        ] {
            assert_eq!(read(line).unwrap(), expected);
        }
    }

    #[test]
    fn an_error_names_the_flag_and_no_value() {
        assert_eq!(read("install web c --set").unwrap_err(), "--set needs a value");
        assert_eq!(read("install web c -phunter2").unwrap_err(), "Helm has no flag -p");
    }
}
