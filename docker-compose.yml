# The whole service on one 80 GB NVIDIA GPU. See docs/deployment.md.
# deploy/compose.24gb.yml fits it to 24 GB, and deploy/compose.no-fuser.yml leaves GEN-FUSER out.
name: modi

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}  # it rotates

x-gpu: &gpu
  resources:
    reservations:
      devices: [{driver: nvidia, device_ids: ["${GPU_ID:-0}"], capabilities: [gpu]}]

x-hub: &hub
  HF_HUB_CACHE: /models
  HF_TOKEN: ${HF_TOKEN:-}

x-modi: &modi
  <<: *service
  image: modi:local  # the API builds it for all three
  pull_policy: never
  init: true
  cap_drop: [ALL]
  deploy: *gpu
  environment:
    <<: *hub
    MODI_API_KEY: ${MODI_API_KEY:?copy .env.example to .env and set it}
    MODI_METRICS_PORT: "9464"  # for Prometheus; it needs no key, so it is not published
    FUSER_URL: http://fuser:8000
    DATABASE_URL: postgresql://modi@postgres/modi
    PGPASSWORD: &database-password ${POSTGRES_PASSWORD:?copy .env.example to .env and set it}
  # The folder, since an editor replaces the file, and a mount of the file would keep the old one.
  volumes: [models:/models, data:/data, ./deploy:/etc/modi:ro]

x-vllm: &vllm
  <<: *service
  image: vllm/vllm-openai:v0.33.0
  shm_size: 4gb
  deploy: *gpu
  environment: {<<: *hub, VLLM_NO_USAGE_STATS: "1"}
  volumes: [models:/models, compiled:/root/.cache/vllm]
  healthcheck:
    test:
      - CMD
      - python3
      - -c
      - from urllib.request import *; build_opener(ProxyHandler({})).open('http://127.0.0.1:8000/health', timeout=4)
    interval: 15s
    timeout: 5s
    start_period: 60m  # for the first download

# The GPU's users start one after another: vLLM sizes its cache by measuring the whole GPU,
# and fails if another process's memory changes meanwhile.
services:
  # We found no licence for GEN-FUSER's weights, so check before you use them commercially.
  fuser:
    <<: *modi
    command:
      - modi-fuser
      - --host=0.0.0.0
      - --port=8000
      - --model=llm-blender/gen_fuser_3b
      - --max-batch-size=4  # each request holds 0.85 GiB
    environment: *hub
    volumes: [models:/models]

  vllm-gemma:
    <<: *vllm
    command:
      - google/gemma-4-12B-it
      - --gpu-memory-utilization=${GEMMA_MEMORY:-0.39}
      - --max-model-len=65536
      - --max-num-seqs=64
      - --max-num-batched-tokens=2048  # an H100's default, 8192, would keep 5 GiB of cache for one request
      - --enable-prompt-tokens-details  # report cached tokens
      - --language-model-only
      - --reasoning-parser=gemma4
      - --enable-auto-tool-choice
      - --tool-call-parser=gemma4
    depends_on: {fuser: {condition: service_healthy, required: false}}

  vllm-granite:
    <<: *vllm
    command:
      - ibm-granite/granite-4.2-3b
      - --gpu-memory-utilization=${GRANITE_MEMORY:-0.16}
      - --max-model-len=32768  # its cache takes 80 KiB a token
      - --max-num-seqs=64
      - --max-num-batched-tokens=2048
      - --enable-prompt-tokens-details
      - --enable-auto-tool-choice
      - --tool-call-parser=qwen3_coder
    depends_on: {vllm-gemma: &healthy {condition: service_healthy}}

  vllm-qwen:
    <<: *vllm
    command:
      - Qwen/Qwen3.5-2B
      - --gpu-memory-utilization=${QWEN_MEMORY:-0.09}
      - --max-model-len=65536
      - --max-num-seqs=64
      - --max-num-batched-tokens=2048
      - --enable-prompt-tokens-details
      - --language-model-only
      - --enable-auto-tool-choice
      - --tool-call-parser=qwen3_coder
    depends_on: {vllm-granite: *healthy}

  postgres:
    <<: *service
    image: postgres:17.7
    shm_size: 256mb
    environment: {POSTGRES_USER: modi, POSTGRES_PASSWORD: *database-password}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      # Over TCP, which the server that first sets the database up does not listen on.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=modi]
      interval: 5s
      start_period: 2m

  api:
    <<: *modi
    build: {context: ., dockerfile: Dockerfile.gpu}
    ports: ["${MODI_BIND:-127.0.0.1}:${MODI_PORT:-8000}:8000"]
    stop_grace_period: 140s  # more than the pool file's server.drain_s
    depends_on: {vllm-qwen: *healthy, postgres: *healthy}

  # docker compose run --rm --volume "$PWD/prompts.csv:/prompts.csv:ro" train /prompts.csv SCORER
  train:
    <<: *modi
    profiles: [train]
    restart: "no"
    entrypoint: [train.sh]
    healthcheck: {disable: true}
    depends_on: {vllm-qwen: *healthy}

  prometheus:
    <<: *service
    image: prom/prometheus:v3.13.4
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=100d
    volumes: [./deploy/prometheus:/etc/prometheus:ro, prometheus:/prometheus]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]

  grafana:
    <<: *service
    image: grafana/grafana:13.2.4
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:?copy .env.example to .env and set it}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/modi-cost.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    depends_on: [prometheus]

volumes:
  models:  # the Hugging Face cache
  compiled:  # vLLM's compiled graphs, for quicker restarts
  data:  # records and the router
  postgres:  # quotas and the record of every request
  prometheus:
  grafana:
