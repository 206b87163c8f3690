# Add these jobs to the cluster's Prometheus. It scrapes pods, not the Service, since each replica counts alone.
scrape_configs:
  - job_name: modi
    scrape_interval: 15s
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [modi]}
        selectors: [{role: pod, label: app.kubernetes.io/name=api}]
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics, action: keep}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: instance}
  - job_name: fuser
    static_configs: [{targets: ["fuser.modi.svc:8000"]}]
  - job_name: vllm
    scrape_interval: 15s
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [modi]}
        selectors: [{role: pod, label: app.kubernetes.io/name=vllm}]
    relabel_configs:  # the adapter finds a pod's series by these two labels
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
