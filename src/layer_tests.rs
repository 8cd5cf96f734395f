//! Keeps the top-level modules in layers, so that each can be read with only those below it.

use std::{collections::BTreeSet, fs, path::Path};

/// The source under a path, less its tests.
fn source(path: &Path) -> String {
    let name = path.file_stem().unwrap().to_str().unwrap();
    if name.ends_with("tests") || name == "testing" {
        return String::new();
    }
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| source(&entry.unwrap().path())).collect();
    }
    fs::read_to_string(path).unwrap().split("#[cfg(test)]\nmod tests {").next().unwrap().into()
}

/// The first name of each path that starts with `crate::`.
fn modules_used(source: &str) -> BTreeSet<String> {
    let name =
        |path: &str| path.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let mut used = BTreeSet::new();
    for path in source.split("crate::").skip(1) {
        used.insert(name(path));
        let mut depth = 0;
        for (at, character) in path.char_indices().take_while(|_| path.starts_with('{')) {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) => break,
                (1, '{' | ',') => drop(used.insert(name(path.get(at + 1..).unwrap()))),
                _ => {}
            }
        }
    }
    used
}

#[test]
fn each_layer_uses_only_those_below_it() {
    let layers = [
        ("model", &[][..]),
        ("findings", &["model"]),
        ("system", &["model"]),
        ("simulate", &["model", "findings"]),
        ("rules", &["model", "simulate"]),
        ("assess", &["model", "findings", "simulate", "rules"]),
        ("cluster", &["model", "system"]),
        ("inspect", &["model", "findings", "system", "simulate", "rules", "assess", "cluster"]),
        ("helm", &["model", "system", "simulate", "cluster"]),
        ("preview", &["model", "findings", "system", "simulate", "assess", "inspect", "helm"]),
        ("repository", &["model", "findings", "system", "simulate", "helm"]),
        (
            "check",
            &[
                "model",
                "findings",
                "system",
                "simulate",
                "assess",
                "cluster",
                "inspect",
                "helm",
                "repository",
            ],
        ),
        ("change", &["model", "findings", "system", "simulate", "assess", "cluster", "inspect", "helm"]),
        ("server", &["model", "findings", "system", "simulate", "rules", "assess", "cluster", "inspect"]),
    ];
    for (layer, below) in layers {
        let source = source(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(layer));
        let mut used = modules_used(&source);
        assert!(used.contains("model"), "the imports of {layer} were not understood");
        used.retain(|module| !module.is_empty() && module != layer && !below.contains(&&**module));
        assert!(used.is_empty(), "{layer} uses {used:?}");
    }
}
