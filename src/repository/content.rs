//! Tells manifests from a repository's other YAML and JSON files.

use super::memo::digest;
use crate::{
    helm::helmfile,
    model::{document::Document, yaml},
    system::input,
};

/// Why a file is no manifest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NotManifest {
    Template,
    Encrypted,
    Helmfile,
    NoObject,
}

#[derive(Hash)]
pub enum Content {
    /// The objects, and the line of a repeated key, for which kustomize may refuse the file. Encrypted objects are
    /// included, since a kustomization can still patch them.
    Objects(Vec<Document>, Option<usize>),
    Other(NotManifest),
    /// The file is meant as a manifest, and cannot be read. This has the error, and the digest of the file.
    Broken(String, u64),
}

impl Content {
    pub fn objects(&self) -> &[Document] {
        if let Self::Objects(objects, _) = self { objects } else { &[] }
    }

    /// The same objects, with nothing in their Secrets.
    pub fn without_secret_values(&self) -> Option<Self> {
        let is_secret = |object: &Document| object.text("/kind") == "Secret";
        if !self.objects().iter().any(is_secret) {
            return None;
        }
        let mut objects = self.objects().to_vec();
        for secret in objects.iter_mut().filter(|object| is_secret(object)) {
            // kubectl's annotation holds the values too.
            let annotations = serde_json::json!({"kubectl.kubernetes.io/last-applied-configuration": null});
            let blank = serde_json::json!({"data": null, "stringData": null, "metadata": {"annotations": annotations}});
            json_patch::merge(&mut secret.value, &blank);
        }
        Some(Self::Objects(objects, None))
    }

    pub fn repeated_key(&self) -> Option<usize> {
        if let Self::Objects(_, line) = self { *line } else { None }
    }
}

/// SOPS adds this field to what it encrypts.
pub fn is_encrypted(document: &Document) -> bool {
    document.value.get("sops").is_some_and(|sops| sops.is_object())
}

pub fn is_templated(object: &Document) -> bool {
    ["/metadata/name", "/metadata/namespace"].iter().any(|field| object.text(field).contains("{{"))
}

/// Whether a text has a template's action where YAML cannot have one. In a string, an action is only text.
fn has_actions(text: &str) -> bool {
    let mut block_indent = None;
    text.lines().filter(|line| !yaml::is_blank(line)).any(|line| {
        let indent = line.len() - line.trim_start().len();
        if block_indent.is_some_and(|block| indent > block) {
            return false;
        }
        block_indent = line.trim_end().trim_end_matches(['-', '+']).ends_with(['|', '>']).then_some(indent);
        let Some(start) = ["{{", "{%", "<%"].iter().filter_map(|mark| line.find(mark)).min() else {
            return false;
        };
        let (before, action) = line.split_at(start);
        let action = action.split("}}").next().unwrap_or(action);
        match before.chars().find(|c| ['"', '\''].contains(c)) {
            Some(quote) => action.contains(quote) && !action.contains('\\'),
            None => {
                before.trim_end().is_empty()
                    || before.ends_with(": ")
                    || before.ends_with("- ")
                    || action.contains(": ")
            }
        }
    })
}

pub fn classify(name: &str, bytes: &[u8]) -> Content {
    // Search the bytes first, since another program's file may be large or binary.
    let has = |word: &str| memchr::memmem::find(bytes, word.as_bytes()).is_some();
    let starts_a_line = |word: &str| bytes.starts_with(word.as_bytes()) || has(&format!("\n{word}"));
    if !(has("kind") && (has("apiVersion") || starts_a_line("metadata:")) || has("k\0i\0n\0d")) {
        let is_state = starts_a_line("releases:") || starts_a_line("helmfiles:");
        return Content::Other(if is_state { NotManifest::Helmfile } else { NotManifest::NoObject });
    }
    let broken = |cause: anyhow::Error| Content::Broken(format!("{cause:#}"), digest(bytes));
    let text = &match input::text_of(name, bytes) {
        Ok(text) => text,
        Err(cause) => return broken(cause),
    };
    let unreadable =
        |cause| if has_actions(text) { Content::Other(NotManifest::Template) } else { broken(cause) };
    let (documents, repeated_key) = match input::parse(name, text) {
        Ok(input) => (input.documents, input.repeated_key),
        Err(cause)
            if text.lines().any(|line| line.starts_with("kind:")) || text.contains("\"apiVersion\"") =>
        {
            return unreadable(cause);
        }
        Err(_) => return Content::Other(NotManifest::NoObject),
    };
    let mut objects = Vec::new();
    let mut fault = None;
    let mut reason = NotManifest::NoObject;
    let mut is_meant_as_manifest = false;
    for document in documents {
        if helmfile::is_state(&document) {
            reason = NotManifest::Helmfile;
        } else if document.text("/kind").starts_with("ENC[")
            || document.text("/metadata/name").starts_with("ENC[")
        {
            reason = NotManifest::Encrypted;
        } else if !document.text("/apiVersion").starts_with("kustomize.config.k8s.io/") {
            // Talos, kubeadm and kind also use `apiVersion` and `kind`, but no `metadata`.
            is_meant_as_manifest |=
                ["kind", "metadata"].iter().all(|field| document.value.get(field).is_some());
            fault = fault.or(document.flatten(&mut objects).err());
        }
    }
    match fault {
        Some(cause) if is_meant_as_manifest => unreadable(cause),
        _ if objects.is_empty() => Content::Other(reason),
        _ => Content::Objects(objects, repeated_key),
    }
}
