# The Preserve rule for OPA: put back the ownership keys that an update drops.
package system

main := {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}

response := {
	"uid": input.request.uid,
	"allowed": true,
	"patchType": "JSONPatch",
	"patch": base64.encode(json.marshal(array.concat(restored, freed))),
	"warnings": [sprintf("kept the ownership keys of release %s", [old.annotations["meta.helm.sh/release-name"]])],
} if {
	input.request.operation == "UPDATE"
	old.labels["app.kubernetes.io/managed-by"] == "Helm"
	not opted_out
	not moved
	count(restored) > 0
} else := {"uid": input.request.uid, "allowed": true}

new := input.request.object.metadata

old := input.request.oldObject.metadata

opted_out if new.annotations["titledeed.dev/ignore"] == "true"

moved if {
	some key in ["meta.helm.sh/release-name", "meta.helm.sh/release-namespace"]
	new.annotations[key] != old.annotations[key]
}

restored := array.concat(
	restore("labels", ["app.kubernetes.io/managed-by"]),
	restore("annotations", ["meta.helm.sh/release-name", "meta.helm.sh/release-namespace", "helm.sh/resource-policy"]),
)

restore(field, keys) := array.concat(parent, additions) if {
	parent := [{"op": "add", "path": concat("/", ["/metadata", field]), "value": {}} | not new[field]]
	additions := [{"op": "add", "path": concat("/", ["/metadata", field, replace(key, "/", "~1")]), "value": old[field][key]} |
		some key in keys
		not new[field][key]
	]
}

freed := array.reverse([{"op": "remove", "path": sprintf("/metadata/managedFields/%d", [position])} |
	some position, entry in new.managedFields
	entry.operation == "Update"
	not entry.manager in {"helm", "helm-controller"}
])
