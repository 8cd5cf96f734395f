//! Keeps the top-level modules free of circles, so that each can be read with only those below it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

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
fn no_modules_depend_on_each_other() {
    let mut uses = BTreeMap::new();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let path = entry.unwrap().path();
        uses.insert(path.file_stem().unwrap().to_str().unwrap().to_owned(), modules_used(&source(&path)));
    }
    assert!(uses["rules"].contains("ownership"), "the imports were not understood");

    // Takes away the modules that use no other, until none or only circles are left.
    let is_leaf = |uses: &BTreeMap<String, BTreeSet<String>>, module: &String| {
        uses[module].iter().all(|other| other == module || !uses.contains_key(other))
    };
    while let Some(leaf) = uses.keys().find(|module| is_leaf(&uses, module)).cloned() {
        uses.remove(&leaf);
    }
    assert!(uses.is_empty(), "there is a circle among {:?}", uses.keys());
}
