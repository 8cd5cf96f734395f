apiVersion: v1
kind: Config
clusters:
  - name: node
    cluster: {server: "https://@ADDRESS@:6443", certificate-authority: "@STATE@/ca.crt"}
users:
  - name: admin
    user:
      client-certificate: "@STATE@/admin.crt"
      client-key: "@STATE@/admin.key"
contexts:
  - name: titledeed-node
    context: {cluster: node, user: admin}
