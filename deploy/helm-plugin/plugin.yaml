# Helm 3's format, which Helm 4 loads too. With one of Helm 4's own fields added, neither would load it.
name: titledeed
version: 0.1.0
usage: Forecast a Helm operation, and repair what would make it fail
description: |-
  Put "titledeed" after "helm" in an install, upgrade, rollback or uninstall command to see what it will do.
  Nothing is deployed. Run "helm titledeed --help" for the other commands.
command: $HELM_PLUGIN_DIR/bin/titledeed
