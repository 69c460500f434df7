# Adds tuslock to a Deployment. First make the ConfigMap "tuslock", as deploying.md says.
#   kubectl patch deployment tus --type json --patch-file sidecar.yaml

# This lets tuslock see the server's process.
- op: add
  path: /spec/template/spec/shareProcessNamespace
  value: true
- op: add
  path: /spec/template/spec/volumes/-
  value: {name: tuslock-config, configMap: {name: tuslock}}
# tuslock goes last, so that the server stays the default container of kubectl logs and exec.
# It has no probe on /healthz: a store that fails must not take the server's pod out of service.
- op: add
  path: /spec/template/spec/containers/-
  value:
    name: tuslock
    image: tuslock:0.2.0
    args: ["serve", "--listen", ":9747", "--sweep-every", "5m", "--max-delete", "50000"]
    ports:
      - {name: tuslock, containerPort: 9747}
    envFrom:
      - secretRef: {name: tuslock, optional: true}
    securityContext:
      # The server's user and group.
      runAsUser: 1000
      runAsGroup: 1000
      runAsNonRoot: true
      readOnlyRootFilesystem: true
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
      seccompProfile: {type: RuntimeDefault}
    resources:
      requests: {cpu: 50m, memory: 64Mi}
      limits: {memory: 256Mi}
    volumeMounts:
      - {name: tuslock-config, mountPath: /etc/tuslock}
      - {name: tus, mountPath: /mnt/tus}
