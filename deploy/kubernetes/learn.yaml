# Trains on captured traffic, and promotes the routers that save. With `autopilot` it is not needed.
# Set `capture` in the pool file first, and then `suspend: false` here.
apiVersion: batch/v1
kind: CronJob
metadata: {name: learn}
spec:
  suspend: true
  schedule: "@daily"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      template:
        metadata: {labels: {app.kubernetes.io/name: learn}}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: main
              image: modi
              args: [modi, learn, --config, /etc/modi/pool.yaml]
              envFrom: [{configMapRef: {name: settings}}]
              env:
                - {name: PGPASSWORD, valueFrom: {secretKeyRef: {name: modi, key: POSTGRES_PASSWORD}}}
              securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
              resources:
                requests: {cpu: "2", memory: 4Gi}
                limits: {memory: 12Gi}
              volumeMounts:
                - {name: pool, mountPath: /etc/modi}
                - {name: data, mountPath: /data}
                - {name: secrets, mountPath: /run/secrets/modi, readOnly: true}
          volumes:
            - {name: pool, configMap: {name: pool}}
            - {name: data, persistentVolumeClaim: {claimName: data}}
            - {name: secrets, secret: {secretName: modi}}
