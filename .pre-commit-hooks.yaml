# Both hooks check the whole repository, because a duplicate involves a file that did not change.
- id: titledeed
  name: titledeed check
  description: Finds Helm ownership faults in a repository. Builds titledeed with cargo.
  language: rust
  entry: titledeed check
  args: [.]
  pass_filenames: false
  files: (\.(ya?ml|json)|(^|/)Kustomization)$
- id: titledeed-system
  name: titledeed check
  description: Finds Helm ownership faults in a repository. Uses the titledeed on PATH.
  language: system
  entry: titledeed check
  args: [.]
  pass_filenames: false
  files: (\.(ya?ml|json)|(^|/)Kustomization)$
