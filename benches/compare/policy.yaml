# The Preserve rule for Kyverno. Unlike titledeed it neither frees fields nor warns.
apiVersion: policies.kyverno.io/v1beta1
kind: MutatingPolicy
metadata: {name: preserve}
spec:
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: by-kyverno}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [UPDATE]}
  matchConditions:
    - name: had-identity
      expression: >-
        oldObject.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') == 'Helm' &&
        oldObject.metadata.?annotations[?'meta.helm.sh/release-name'].hasValue() &&
        oldObject.metadata.?annotations[?'meta.helm.sh/release-namespace'].hasValue()
    - name: lacks-identity
      expression: >-
        !(object.metadata.?labels[?'app.kubernetes.io/managed-by'].hasValue() &&
        object.metadata.?annotations[?'meta.helm.sh/release-name'].hasValue() &&
        object.metadata.?annotations[?'meta.helm.sh/release-namespace'].hasValue())
    - name: not-opted-out
      expression: object.metadata.?annotations[?'titledeed.dev/ignore'].orValue('') != 'true'
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (has(object.metadata.labels) ? [] : [JSONPatch{op: 'add', path: '/metadata/labels', value: {}}]) +
          (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) +
          [JSONPatch{op: 'add', path: '/metadata/labels/app.kubernetes.io~1managed-by', value: 'Helm'}] +
          ['meta.helm.sh/release-name', 'meta.helm.sh/release-namespace', 'helm.sh/resource-policy']
          .filter(key, key in oldObject.metadata.annotations && !object.metadata.?annotations[?key].hasValue())
          .map(key, JSONPatch{
          op: 'add',
          path: '/metadata/annotations/' + jsonpatch.escapeKey(key),
          value: oldObject.metadata.annotations[key]})
