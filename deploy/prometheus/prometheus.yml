global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files: [alerts.yml]

# To be told of alerts, name your Alertmanager:
# alerting:
#   alertmanagers: [{static_configs: [{targets: ["alertmanager:9093"]}]}]

scrape_configs:
  - job_name: modi
    static_configs: [{targets: ["api:9464"]}]  # MODI_METRICS_PORT
  - job_name: fuser
    static_configs: [{targets: ["fuser:8000"]}]
  - job_name: vllm
    static_configs: [{targets: ["vllm-qwen:8000", "vllm-granite:8000", "vllm-gemma:8000"]}]
