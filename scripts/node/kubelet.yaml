apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://@STATE@/containerd.sock
volumePluginDir: "@STATE@/volume-plugins"
authentication:
  x509: {clientCAFile: "@STATE@/ca.crt"}
cgroupDriver: cgroupfs
failSwapOn: false
resolvConf: ""
# Asks for no more than the caller has.
oomScoreAdj: 0
maxOpenFiles: @OPEN_FILES@
# A nearly full disk must not cost pods or images, since no image can be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
