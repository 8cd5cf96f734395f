# Helm 3's format, which Helm 4 loads too. With one of Helm 4's own fields added, neither would load it.
name: titledeed
version: 0.3.0
usage: Preview a Helm install, upgrade, rollback or uninstall, and fix what would make it fail
description: |-
  Put "titledeed" after "helm" in an install, upgrade, rollback or uninstall command to preview it: what it
  changes, and why it would fail. Nothing is deployed. Add --fix to remove the causes of a failure.
  Run "helm titledeed --help" for the other commands.
command: $HELM_PLUGIN_DIR/bin/titledeed
