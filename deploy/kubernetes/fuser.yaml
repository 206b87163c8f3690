# We found no licence for GEN-FUSER's weights. To run without it, remove this file and FUSER_URL from kustomization.yaml.
apiVersion: apps/v1
kind: Deployment
metadata: {name: fuser}
spec:
  selector: {matchLabels: &labels {app.kubernetes.io/name: fuser, app.kubernetes.io/component: worker}}
  progressDeadlineSeconds: 3600
  strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}  # a rollout waits for a spare GPU
  template:
    metadata: {labels: *labels}
    spec:
      terminationGracePeriodSeconds: 60
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - name: main
          image: modi-gpu
          args: [modi-fuser, --host=0.0.0.0, --port=8000, --model=llm-blender/gen_fuser_3b]
          env:
            - {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: modi, key: HF_TOKEN, optional: true}}}
          ports: [{name: http, containerPort: 8000}]
          resources:
            requests: {cpu: "1", memory: 16Gi}
            limits: {memory: 24Gi, nvidia.com/gpu: 1}
          startupProbe: {httpGet: {path: /health, port: http}, failureThreshold: 180}
          livenessProbe: {httpGet: {path: /health, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /health, port: http}, timeoutSeconds: 5}
          lifecycle: {preStop: {exec: {command: [sleep, "15"]}}}
          volumeMounts: [{name: models, mountPath: /models, subPath: modi}]
      volumes: [{name: models, persistentVolumeClaim: {claimName: models}}]
---
apiVersion: v1
kind: Service
metadata: {name: fuser}
spec:
  selector: {app.kubernetes.io/name: fuser}
  ports: [{name: http, port: 8000, targetPort: http}]
