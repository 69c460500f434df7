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
          # The servers' user and group.
          securityContext: {runAsUser: 1000, runAsGroup: 1000, runAsNonRoot: true}
          containers:
            - name: sweep
              image: tuslock:0.1.0
              args: ["sweep", "--store", "/mnt/tus", "--json", "--deadline", "4m", "--max-delete", "50000"]
              securityContext:
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              resources:
                requests: {cpu: 100m, memory: 64Mi}
                limits: {memory: 256Mi}
              volumeMounts:
                - {name: tus, mountPath: /mnt/tus}
          volumes:
            - name: tus
              persistentVolumeClaim: {claimName: tus}
