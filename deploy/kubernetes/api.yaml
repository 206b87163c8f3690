apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  selector: {matchLabels: &labels {app.kubernetes.io/name: api}}
  strategy: {rollingUpdate: {maxUnavailable: 0}}
  minReadySeconds: 10  # a pod that fails soon after its start replaces none
  template:
    metadata: {labels: *labels}
    spec:
      terminationGracePeriodSeconds: 160  # more than the preStop pause plus the pool file's server.drain_s
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: main
          image: modi
          envFrom: [{configMapRef: {name: settings}}]
          env:
            - {name: PGPASSWORD, valueFrom: {secretKeyRef: {name: modi, key: POSTGRES_PASSWORD}}}
            - {name: MODI_METRICS_PORT, value: "9464"}
          ports: [{name: http, containerPort: 8000}, {name: metrics, containerPort: 9464}]
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 8Gi}
          startupProbe: {httpGet: {path: /health, port: http}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /health, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /ready, port: http}, periodSeconds: 5, timeoutSeconds: 5}
          # The Service stops sending requests, and Prometheus takes a last scrape, before the port closes.
          lifecycle: {preStop: {exec: {command: [sleep, "20"]}}}
          volumeMounts:
            - {name: pool, mountPath: /etc/modi}
            - {name: secrets, mountPath: /run/secrets/modi, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - {name: pool, configMap: {name: pool}}
        - {name: secrets, secret: {secretName: modi}}
        - {name: data, persistentVolumeClaim: {claimName: data}}
---
apiVersion: v1
kind: Service
metadata: {name: api}
spec:
  selector: {app.kubernetes.io/name: api}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: api}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: api}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 70}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: api}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app.kubernetes.io/name: api}}
