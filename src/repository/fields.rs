//! Every field of a deployer or a source is modelled, harmless or unknown.
//!
//! Flux and Argo CD gain fields faster than we do. A field that is in neither list may change what is deployed,
//! so it makes a change "not checked". A path stands for all that is under it, and passes through lists.

use std::collections::BTreeMap;

use serde_json::Value;

use super::memo::digest;
use crate::model::document::Document;

struct KindFields {
    kind: &'static str,
    /// The fields that our builds, or our rules of what each tool deletes, take into account.
    modelled: &'static str,
    /// The fields that decide when, how or with which rights objects are applied, and never which objects.
    harmless: &'static str,
}

/// These are harmless wherever they are. People often put them in the wrong place, where the API server drops them.
const TIMING: [&str; 5] = ["interval", "retries", "retry", "retryInterval", "timeout"];

/// The paths in an Application under which the fields of `ARGO_SOURCE` stand.
const ARGO_SOURCES: [&str; 3] = ["source.", "sources.", "sourceHydrator.drySource."];
const ARGO_SOURCE: KindFields = KindFields {
    kind: "",
    modelled: "repoURL path targetRevision chart ref plugin directory.recurse directory.include directory.exclude \
               directory.jsonnet helm.valueFiles helm.parameters helm.releaseName helm.values helm.valuesObject \
               helm.fileParameters helm.ignoreMissingValueFiles helm.skipCrds helm.namespace helm.kubeVersion \
               helm.apiVersions kustomize.namePrefix kustomize.nameSuffix kustomize.namespace kustomize.patches \
               kustomize.components kustomize.ignoreMissingComponents kustomize.commonAnnotations \
               kustomize.commonLabels kustomize.labelWithoutSelector kustomize.labelIncludeTemplates \
               kustomize.replicas",
    harmless: "name helm.version helm.passCredentials helm.skipTests helm.skipSchemaValidation kustomize.images \
               kustomize.version kustomize.forceCommonLabels kustomize.forceCommonAnnotations \
               kustomize.commonAnnotationsEnvsubst",
};

const TABLE: [KindFields; 11] = [
    KindFields {
        kind: "Kustomization",
        modelled: "path sourceRef prune deletionPolicy suspend force targetNamespace namePrefix nameSuffix patches \
                   components ignoreMissingComponents commonMetadata kubeConfig postBuild.substitute \
                   postBuild.substituteFrom postBuild.substituteStrategy",
        harmless: "interval retryInterval timeout wait dependsOn healthChecks healthCheckExprs decryption images \
                   serviceAccountName buildMetadata ignore validation",
    },
    KindFields {
        kind: "HelmRelease",
        modelled: "chart.spec.chart chart.spec.version chart.spec.sourceRef chart.spec.reconcileStrategy \
                   chart.spec.valuesFiles chart.spec.ignoreMissingValuesFiles chartRef kubeConfig suspend \
                   releaseName targetNamespace storageNamespace driftDetection values valuesFrom.kind \
                   valuesFrom.name valuesFrom.valuesKey valuesFrom.targetPath valuesFrom.optional \
                   valuesFrom.literal commonMetadata postRenderers.kustomize.patches postRenderStrategy \
                   upgrade.preserveValues upgrade.chartNameChangeStrategy upgrade.remediation upgrade.strategy \
                   upgrade.disableHooks uninstall.deletionPropagation uninstall.disableHooks",
        harmless: "chart.metadata chart.spec.interval chart.spec.verify interval timeout dependsOn maxHistory \
                   serviceAccountName persistentClient waitStrategy healthCheckExprs test install rollback \
                   postRenderers.kustomize.images upgrade.timeout upgrade.disableTakeOwnership upgrade.disableWait \
                   upgrade.disableWaitForJobs upgrade.disableOpenAPIValidation upgrade.disableSchemaValidation \
                   upgrade.force upgrade.cleanupOnFail upgrade.crds upgrade.serverSideApply uninstall.timeout \
                   uninstall.keepHistory uninstall.disableWait",
    },
    KindFields {
        kind: "Application",
        modelled: "destination syncPolicy.automated.prune syncPolicy.automated.selfHeal \
                   syncPolicy.automated.allowEmpty syncPolicy.automated.enabled syncPolicy.syncOptions",
        harmless: "project info ignoreDifferences revisionHistoryLimit syncPolicy.retry \
                   syncPolicy.managedNamespaceMetadata sourceHydrator.syncSource sourceHydrator.hydrateTo",
    },
    // A generator reports its own unknown settings, and the template's fields are checked in each Application.
    KindFields {
        kind: "ApplicationSet",
        modelled: "generators template templatePatch goTemplate goTemplateOptions \
                   syncPolicy.preserveResourcesOnDeletion syncPolicy.applicationsSync",
        harmless: "strategy preservedFields ignoreApplicationDifferences applyNestedSelectors",
    },
    KindFields {
        kind: "ResourceSet",
        modelled: "inputs inputsFrom inputStrategy.name resources resourcesTemplate steps.resources \
                   steps.resourcesTemplate commonMetadata",
        harmless: "dependsOn serviceAccountName wait steps.name steps.timeout",
    },
    KindFields {
        kind: "GitRepository",
        modelled: "url ref.branch ref.tag ref.semver ref.name ref.commit ignore recurseSubmodules sparseCheckout",
        harmless: "secretRef provider serviceAccountName interval timeout verify proxySecretRef suspend \
                   gitImplementation",
    },
    KindFields {
        kind: "OCIRepository",
        modelled: "url ref.tag ref.semver ref.digest ignore insecure",
        harmless: "layerSelector provider secretRef verify serviceAccountName certSecretRef proxySecretRef interval \
                   timeout suspend",
    },
    KindFields {
        kind: "Bucket",
        modelled: "bucketName endpoint prefix ignore",
        harmless: "provider sts insecure region secretRef serviceAccountName certSecretRef proxySecretRef interval \
                   timeout suspend",
    },
    KindFields {
        kind: "HelmRepository",
        modelled: "url insecure type",
        harmless: "secretRef certSecretRef passCredentials interval timeout suspend accessFrom provider",
    },
    KindFields {
        kind: "HelmChart",
        modelled: "chart version sourceRef reconcileStrategy valuesFiles ignoreMissingValuesFiles",
        harmless: "interval suspend verify",
    },
    KindFields {
        kind: "ArtifactGenerator",
        modelled: "sources artifacts.name artifacts.copy",
        harmless: "artifacts.revision artifacts.originRevision commonMetadata",
    },
];

/// The unknown fields that the object sets, as `KIND's spec.PATH`, each with the digest of its value.
pub fn unknown(object: &Document) -> BTreeMap<String, u64> {
    let kind = object.text("/kind");
    let mut found = BTreeMap::new();
    if let Some(fields) = TABLE.iter().find(|fields| fields.kind == kind) {
        collect(fields, "", object.at("/spec"), &mut found);
    }
    found.into_iter().map(|(path, value)| (format!("`spec.{path}` of the {kind}"), value)).collect()
}

fn collect(fields: &KindFields, path: &str, value: &Value, found: &mut BTreeMap<String, u64>) {
    let in_source = ARGO_SOURCES.iter().find_map(|start| path.strip_prefix(start));
    let (own, name) = match in_source {
        Some(name) if fields.kind == "Application" => (&ARGO_SOURCE, name),
        _ => (fields, path),
    };
    if own.modelled.split(' ').chain(own.harmless.split(' ')).any(|known| known == name) {
        return;
    }
    if path.rsplit('.').next().is_some_and(|last| TIMING.contains(&last)) {
        return;
    }
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect(fields, path, item, found)),
        Value::Object(inner) => {
            for (name, value) in inner {
                let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
                collect(fields, &path, value, found);
            }
        }
        // Go does not tell these from a field that is not set.
        Value::Null | Value::Bool(false) => {}
        Value::String(text) if text.is_empty() => {}
        _ => {
            let sum = found.entry(path.into()).or_default();
            *sum = digest((*sum, value));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::document::Place;

    #[test]
    fn only_a_field_that_is_set_and_in_no_list_is_unknown() {
        for (kind, spec, expected) in [
            (
                "Kustomization",
                json!({"path": "a", "postBuild": {"substitute": {"a": "b"}}, "new": false}),
                vec![],
            ),
            (
                "Kustomization",
                json!({"postBuild": {"new": "a"}}),
                vec!["`spec.postBuild.new` of the Kustomization"],
            ),
            (
                "GitRepository",
                json!({"include": [{"toPath": "a"}]}),
                vec!["`spec.include.toPath` of the GitRepository"],
            ),
            ("Application", json!({"source": {"helm": {"valuesObject": {"a": 1}}}}), vec![]),
            (
                "Application",
                json!({"sources": [{"tagPrefix": "a"}]}),
                vec!["`spec.sources.tagPrefix` of the Application"],
            ),
        ] {
            let place = Place::new("", 1, 1);
            let object = Document { place, value: json!({"kind": kind, "spec": spec}) };
            assert_eq!(unknown(&object).into_keys().collect::<Vec<_>>(), expected);
        }
    }
}
