# One model on a GPU of its own. The folders beside this one name the model.
apiVersion: apps/v1
kind: Deployment
metadata: {name: vllm}
spec:
  progressDeadlineSeconds: 3600
  selector: {matchLabels: &labels {app.kubernetes.io/name: vllm, app.kubernetes.io/component: worker}}
  strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}  # the old pod serves until the new one, on a spare GPU, is ready
  template:
    metadata: {labels: *labels}
    spec:
      terminationGracePeriodSeconds: 150
      securityContext: {runAsUser: 2000, runAsGroup: 0}  # the image's own user
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - name: main
          image: vllm/vllm-openai:v0.33.0
          args:  # each model puts its id first, and its own flags last
            - --gpu-memory-utilization=0.9
            - --max-model-len=65536
            - --max-num-seqs=64
            - --enable-prompt-tokens-details  # report cached tokens
            - --enable-auto-tool-choice
            - --shutdown-timeout=120
          env:
            - {name: HOME, value: /home/vllm}
            - {name: HF_HUB_CACHE, value: /models}
            - {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: modi, key: HF_TOKEN, optional: true}}}
            - {name: VLLM_NO_USAGE_STATS, value: "1"}
          ports: [{name: http, containerPort: 8000}]
          resources:
            requests: {cpu: "2", memory: 16Gi}
            limits: {memory: 48Gi, nvidia.com/gpu: 1}
          startupProbe: {httpGet: {path: /health, port: http}, failureThreshold: 360}
          livenessProbe: {httpGet: {path: /health, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /health, port: http}, timeoutSeconds: 5}
          lifecycle: {preStop: {exec: {command: [sleep, "15"]}}}
          volumeMounts:
            - {name: models, mountPath: /models, subPath: vllm}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - {name: models, persistentVolumeClaim: {claimName: models}}
        - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: 4Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: vllm}
spec:
  selector: {app.kubernetes.io/name: vllm}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: vllm}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: vllm}
  minReplicas: 1
  maxReplicas: 4
  metrics:
    - type: Pods  # served by monitoring/adapter-values.yaml
      pods: {metric: {name: vllm_requests}, target: {type: AverageValue, averageValue: "40"}}
  behavior:  # a replica takes minutes to start, so move slowly both ways
    scaleUp: {policies: [{type: Pods, value: 1, periodSeconds: 180}]}
    scaleDown: {stabilizationWindowSeconds: 900}
