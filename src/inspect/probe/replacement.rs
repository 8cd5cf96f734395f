//! Helm's `--force`, which sends the chart's object in place of the live one.

use bytes::Bytes;
use serde_json::{Value, json};

use crate::{
    cluster::{Api, ApiError, DryRun},
    model::object::Live,
    simulate::helm::lost_paths,
};

/// How often the dry run is repeated when a controller has written the object since our read.
const MAX_RETRIES: usize = 3;

/// Returns what would be stored.
pub async fn dry_run(api: &Api, live: &Live, mut body: Value, strict: bool) -> Result<Bytes, ApiError> {
    let mut seen = live.json.clone();
    let mut retries = 0;
    loop {
        let version = parse(&seen).pointer("/metadata/resourceVersion").cloned();
        json_patch::merge(&mut body, &json!({"metadata": {"resourceVersion": version}}));
        match api.dry_run(&live.key, &body, DryRun::Overwrite { strict }).await {
            Err(error) if error.is_conflict() && retries < MAX_RETRIES => {
                seen = api.get(&live.key).await?.ok_or(error)?;
                retries += 1;
            }
            result => return result,
        }
    }
}

fn parse(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap_or_default()
}

/// The fields of `patched` that `replaced` lacks, or has with another value. It names them, and quotes no value.
pub fn resets(patched: &[u8], replaced: &[u8]) -> Vec<String> {
    lost_paths(&parse(patched), &parse(replaced))
}
