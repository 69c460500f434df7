# Adds tuslock to a Deployment whose volume is called tus:
#   kubectl patch deployment tus --patch-file sidecar.yaml
# It has no probe on /healthz: a store that fails must not take the server's pod out of service.
spec:
  template:
    metadata:
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9747"}
    spec:
      # So that tuslock sees the server's process. For tusd, add --same-host only if this is its one pod.
      shareProcessNamespace: true
      containers:
        - name: tuslock
          image: tuslock:0.1.0
          args: ["serve", "--store", "/mnt/tus", "--listen", ":9747", "--sweep-every", "5m", "--max-delete", "50000"]
          ports:
            - {name: tuslock, containerPort: 9747}
          securityContext:
            # The server's user and group.
            runAsUser: 1000
            runAsGroup: 1000
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          volumeMounts:
            - {name: tus, mountPath: /mnt/tus}
