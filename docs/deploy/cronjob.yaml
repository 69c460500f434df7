# First make the ConfigMap "tuslock", as deploying.md says.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: tuslock-sweep
spec:
  schedule: "*/5 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 280
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          containers:
            - name: tuslock
              image: tuslock:0.2.0
              # The servers run in other pods. --other-hosts says so, even if the config file has same_host for a sidecar.
              args: ["sweep", "--other-hosts", "--json", "--deadline", "4m", "--max-delete", "50000"]
              envFrom:
                - secretRef: {name: tuslock, optional: true}
              securityContext:
                # The servers' user and group.
                runAsUser: 1000
                runAsGroup: 1000
                runAsNonRoot: true
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
              resources:
                requests: {cpu: 100m, memory: 64Mi}
                limits: {memory: 256Mi}
              volumeMounts:
                - {name: tuslock-config, mountPath: /etc/tuslock}
                - {name: tus, mountPath: /mnt/tus}
          volumes:
            - {name: tuslock-config, configMap: {name: tuslock}}
            - {name: tus, persistentVolumeClaim: {claimName: tus}}
