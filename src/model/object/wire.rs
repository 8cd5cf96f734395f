//! A borrowed view of an object's JSON. Bodies are skipped, not built.

use std::{collections::BTreeMap, fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor, value::MapAccessDeserializer},
};
use serde_json::{Value, value::RawValue};

use super::{FieldPath, Kind, ObjectKey, Skimmer, Text, bounded};
use crate::model::{
    clock::{self, Millis},
    names,
};

/// A struct that is read only from a JSON map. Serde would also fill it from an array, and our patches would then fail
/// to apply.
pub struct Map<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Map<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OnlyMaps<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for OnlyMaps<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a map")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map))
            }
        }
        deserializer.deserialize_map(OnlyMaps(PhantomData)).map(Self)
    }
}

pub fn optional_map<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    Ok(Option::deserialize(from)?.map(|Map(value)| value))
}

/// One object. Its large parts are left as JSON, and are None if they are missing or null.
#[derive(Debug, Default)]
pub struct Object<'a> {
    pub api_version: Text<'a>,
    pub metadata: Metadata<'a>,
    /// The metadata as JSON, including the parts that `metadata` leaves out.
    metadata_json: &'a [u8],
    pub spec: Option<&'a [u8]>,
    pub status: Option<&'a [u8]>,
    pub data: Option<&'a [u8]>,
    pub binary_data: Option<&'a [u8]>,
    /// A ConfigMap or Secret with `immutable: true`.
    pub is_frozen: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Metadata<'a> {
    pub name: Text<'a>,
    pub namespace: Text<'a>,
    pub uid: Text<'a>,
    pub resource_version: Text<'a>,
    pub creation_timestamp: Option<Text<'a>>,
    pub deletion_timestamp: Option<IgnoredAny>,
    #[serde(deserialize_with = "bounded::map")]
    pub labels: Option<BTreeMap<Text<'a>, Option<Text<'a>>>>,
    #[serde(deserialize_with = "optional_map")]
    pub annotations: Option<Annotations<'a>>,
    pub finalizers: Option<Vec<IgnoredAny>>,
    pub owner_references: Option<Vec<OwnerReference<'a>>>,
    #[serde(deserialize_with = "bounded::list")]
    pub managed_fields: Option<Vec<Manager<'a>>>,
}

/// Only the annotations that matter: others, such as kubectl's copy of the object, can be large.
#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Annotations<'a> {
    #[serde(rename = "meta.helm.sh/release-name")]
    pub release_name: Option<Text<'a>>,
    #[serde(rename = "meta.helm.sh/release-namespace")]
    pub release_namespace: Option<Text<'a>>,
    #[serde(rename = "helm.sh/resource-policy")]
    pub resource_policy: Option<Text<'a>>,
    #[serde(rename = "helm.sh/hook")]
    pub hook: Option<IgnoredAny>,
    #[serde(rename = "titledeed.dev/ignore")]
    pub ignore: Option<Text<'a>>,
    #[serde(rename = "titledeed.dev/accept")]
    pub accept: Option<Text<'a>>,
    #[serde(rename = "titledeed.dev/former-owners")]
    pub former_owners: Option<Text<'a>>,
    #[serde(rename = "titledeed.dev/paused")]
    pub paused: Option<Text<'a>>,
    #[serde(rename = "titledeed.dev/prune-mark")]
    pub prune_mark: Option<Text<'a>>,
    #[serde(rename = "titledeed.dev/restore-data")]
    pub restore_data: Option<IgnoredAny>,
    #[serde(rename = "titledeed.dev/transfer-to")]
    pub transfer_to: Option<Text<'a>>,
    #[serde(rename = "titledeed.dev/wait-disabled-by")]
    pub wait_disabled_by: Option<Text<'a>>,
    #[serde(rename = "release.cozystack.io/helm-install-disable-wait")]
    pub disable_wait: Option<Text<'a>>,
    #[serde(rename = "kubectl.kubernetes.io/last-applied-configuration")]
    pub last_applied: Option<&'a RawValue>,
    #[serde(rename = "argocd.argoproj.io/tracking-id")]
    pub argo_tracking: Option<Text<'a>>,
    #[serde(rename = "argocd.argoproj.io/sync-options")]
    pub sync_options: Option<Text<'a>>,
    #[serde(rename = "argocd.argoproj.io/compare-options")]
    pub compare_options: Option<Text<'a>>,
    #[serde(rename = "kustomize.toolkit.fluxcd.io/prune")]
    pub flux_prune: Option<Text<'a>>,
    #[serde(rename = "kustomize.toolkit.fluxcd.io/reconcile")]
    pub flux_reconcile: Option<Text<'a>>,
    #[serde(rename = "kustomize.toolkit.fluxcd.io/ssa")]
    pub flux_ssa: Option<Text<'a>>,
    #[serde(rename = "fluxcd.controlplane.io/prune")]
    pub resource_set_prune: Option<Text<'a>>,
    #[serde(rename = "objectset.rio.cattle.io/id")]
    pub fleet_tracking: Option<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct OwnerReference<'a> {
    pub api_version: Text<'a>,
    pub kind: Text<'a>,
    pub name: Text<'a>,
    pub controller: Option<bool>,
}

/// One managedFields entry.
#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Manager<'a> {
    pub manager: Text<'a>,
    pub operation: Text<'a>,
    pub subresource: Text<'a>,
    pub time: Option<Text<'a>>,
    #[serde(rename = "fieldsV1")]
    fields: Option<&'a RawValue>,
}

impl Manager<'_> {
    /// Whether this entry can safely be removed from managedFields.
    ///
    /// Helm 4 turns Helm's own entries into apply entries, and needs them to prune what a chart drops.
    pub fn is_releasable(&self) -> bool {
        &*self.operation == "Update"
            && self.subresource.is_empty()
            && !self.is_helm()
            && &*self.manager != names::PLACEHOLDER_MANAGER
    }

    /// Whether the manager is Helm's own command, or Flux or Fleet, which have Helm built in.
    pub fn is_helm(&self) -> bool {
        matches!(&*self.manager, "helm" | "helm-controller" | "fleetagent")
    }

    /// Whether this is the entry of Helm 4's server-side apply.
    pub fn is_helm_apply(&self) -> bool {
        (&*self.manager, &*self.operation) == ("helm", "Apply")
    }

    /// The fields that this entry manages.
    pub fn fields(&self) -> Vec<FieldPath> {
        self.fields.map(|fields| FieldPath::all_in(fields.get())).unwrap_or_default()
    }

    /// The part of `fieldsV1` that covers a Secret's data. Empty if the entry manages none of the data.
    pub fn data_fields(&self) -> serde_json::Map<String, Value> {
        let json = self.fields.map_or("{}", RawValue::get);
        let mut fields: serde_json::Map<String, Value> = serde_json::from_str(json).unwrap_or_default();
        fields.retain(|field, _| field == "f:data" || field == "f:stringData");
        fields
    }

    pub fn is_ours(&self) -> bool {
        &*self.manager == names::FIELD_MANAGER && self.subresource.is_empty()
    }
}

impl<'a> Metadata<'a> {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.as_ref()?.get(key)?.as_deref()
    }

    /// The object as it was last given to a client-side apply, or null.
    pub fn last_applied(&self) -> Value {
        let raw = self.annotations.as_ref().and_then(|annotations| annotations.last_applied);
        let json = raw.and_then(|raw| serde_json::from_str::<String>(raw.get()).ok());
        json.and_then(|json| json.parse().ok()).unwrap_or_default()
    }

    pub fn label_map(&self) -> BTreeMap<String, String> {
        let pairs = self.labels.iter().flatten();
        pairs.map(|(key, value)| (key.to_string(), value.as_deref().unwrap_or_default().into())).collect()
    }

    pub fn managers(&self) -> &[Manager<'a>] {
        self.managed_fields.as_deref().unwrap_or_default()
    }

    pub fn created_at(&self) -> Option<Millis> {
        clock::parse(self.creation_timestamp.as_deref()?)
    }

    pub fn key(&self, kind: &Kind) -> ObjectKey {
        kind.key(&self.namespace, &self.name)
    }
}

impl<'a> Object<'a> {
    pub fn parse(json: &'a [u8]) -> serde_json::Result<Self> {
        Skimmer::whole(json, Self::read)
    }

    /// Reads an object that is part of a larger JSON text, such as a review.
    pub fn read(json: &mut Skimmer<'a>) -> serde_json::Result<Self> {
        let mut object = Self::default();
        let mut metadata = None;
        json.members(|json, key| {
            match key {
                b"apiVersion" => object.api_version = json.parse()?,
                b"metadata" => {
                    let (parsed, written) = json.parse_as_written()?;
                    metadata = Some(parsed);
                    object.metadata_json = written;
                }
                b"spec" => object.spec = json.optional(Skimmer::skip)?,
                b"status" => object.status = json.optional(Skimmer::skip)?,
                b"data" => object.data = json.optional(Skimmer::skip)?,
                b"binaryData" => object.binary_data = json.optional(Skimmer::skip)?,
                b"immutable" => object.is_frozen = json.skip()? == b"true",
                _ => drop(json.skip()?),
            }
            Ok(())
        })?;
        let Map(metadata) = metadata.ok_or_else(|| json.fault("missing field `metadata`"))?;
        Ok(Self { metadata, ..object })
    }

    /// The metadata and the spec as one value. Building it is slow, so this is only for the few kinds that need it.
    pub fn metadata_and_spec(&self) -> serde_json::Value {
        let parse = |json: &[u8]| serde_json::from_slice::<serde_json::Value>(json).ok();
        serde_json::json!({"metadata": parse(self.metadata_json), "spec": self.spec.and_then(parse)})
    }

    /// The entries of `data`, with their values still as JSON.
    pub fn data_entries(&self) -> BTreeMap<Text<'a>, &'a RawValue> {
        entries(self.data)
    }

    pub fn binary_entries(&self) -> BTreeMap<Text<'a>, &'a RawValue> {
        entries(self.binary_data)
    }
}

fn entries(map: Option<&[u8]>) -> BTreeMap<Text<'_>, &RawValue> {
    map.and_then(|map| serde_json::from_slice(map).ok()).unwrap_or_default()
}
