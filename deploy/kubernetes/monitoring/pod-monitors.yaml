# What scrape.yaml does, for the Prometheus Operator. The alerts and dashboards go by these job names.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: api, namespace: modi}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: api}}
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
      relabelings: [{action: replace, targetLabel: job, replacement: modi}]
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: fuser, namespace: modi}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: fuser}}
  podMetricsEndpoints:
    - port: http
      interval: 15s
      relabelings: [{action: replace, targetLabel: job, replacement: fuser}]
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: vllm, namespace: modi}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: vllm}}
  podMetricsEndpoints:
    - port: http
      interval: 15s
      relabelings: [{action: replace, targetLabel: job, replacement: vllm}]
