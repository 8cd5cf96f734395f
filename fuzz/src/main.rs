//! libFuzzer targets for titledeed's own parsers. Run them with scripts/fuzz.
//!
//! titledeed has no library, so its source files are included, and most of each goes unused.

#![no_main]
#![allow(dead_code, unused_imports)]

#[path = "../../src/helm/arguments.rs"]
mod arguments;
#[path = "../../src/change/journal_format.rs"]
mod journal_format;
#[path = "../../src/cluster/list_stream.rs"]
mod list_stream;
#[path = "../../src/server/admission/review.rs"]
mod review;

#[path = "../../src/model"]
mod model {
    pub mod clock;
    pub mod data;
    pub mod deployer;
    pub mod document;
    pub mod edit;
    pub mod gitops;
    pub mod helm;
    pub mod immutable;
    pub mod kinds;
    pub mod manifest;
    pub mod names;
    pub mod object;
    pub mod text;
    pub mod yaml;
}

#[path = "../../src/helm"]
mod helm {
    pub mod helmfile;
}

#[path = "../../src/system"]
mod system {
    pub mod input;
}

mod targets;

// Of k8s-openapi, which takes minutes to compile, the included files use only its re-export of jiff.
extern crate self as k8s_openapi;
pub use jiff;

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("review") => targets::review,
    Ok("record") => targets::record,
    Ok("manifest") => targets::manifest,
    Ok("input") => targets::input,
    Ok("list") => targets::list,
    Ok("arguments") => targets::arguments,
    Ok("journal") => targets::journal,
    Ok("rewrite") => targets::rewrite,
    other => panic!("FUZZ_TARGET is {other:?}"),
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
