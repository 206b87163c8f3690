# Fits docker-compose.yml to a 24 GB GPU: the two smaller models have it to themselves, and modi runs on the CPU.
# In .env: COMPOSE_FILE=docker-compose.yml:deploy/compose.24gb.yml

x-on-cpu: &on-cpu
  image: modi:cpu
  environment: {MODI_POOL: /etc/modi/pool.24gb.yaml}

services:
  fuser: {profiles: [80gb]}
  vllm-gemma: {profiles: [80gb]}

  vllm-granite:
    command:
      - ibm-granite/granite-4.2-3b
      - --gpu-memory-utilization=0.56
      - --max-model-len=32768
      - --max-num-seqs=64
      - --max-num-batched-tokens=2048
      - --enable-prompt-tokens-details
      - --enable-auto-tool-choice
      - --tool-call-parser=qwen3_coder
    depends_on: !reset {}

  vllm-qwen:
    command:
      - Qwen/Qwen3.5-2B
      - --gpu-memory-utilization=0.32
      - --max-model-len=65536
      - --max-num-seqs=64
      - --max-num-batched-tokens=2048
      - --enable-prompt-tokens-details
      - --language-model-only
      - --enable-auto-tool-choice
      - --tool-call-parser=qwen3_coder

  api:
    <<: *on-cpu
    build: {dockerfile: Dockerfile}
    deploy: !reset {}

  train:
    <<: *on-cpu
    deploy: !reset {}
