# The pool of docker-compose.yml and of the Kubernetes manifests, whose services have these host names.
# The prices are examples in proportion to size. Put in what a million tokens cost you.
# Each model's context is its worker's --max-model-len, which the API reads from the worker.
models:
  - name: qwen3.5-2b
    url: http://vllm-qwen:8000/v1
    model: Qwen/Qwen3.5-2B
    params: 1373265728
    layers: 24
    hidden_size: 2048
    usd_per_million: {input: 0.01, output: 0.04}
    tools: true
    response_format: true
    extra_body: &no-thinking {chat_template_kwargs: {enable_thinking: false}}
  - name: granite-4.2-3b
    url: http://vllm-granite:8000/v1
    model: ibm-granite/granite-4.2-3b
    params: 3145935360
    layers: 40
    hidden_size: 2560
    usd_per_million: {input: 0.025, output: 0.1}
    tools: true
    response_format: true
    extra_body: *no-thinking
  - name: gemma-4-12b
    url: http://vllm-gemma:8000/v1
    model: google/gemma-4-12B-it
    params: 10900717312
    layers: 48
    hidden_size: 3840
    usd_per_million: {input: 0.08, output: 0.32}
    tools: true
    response_format: true
    extra_body: *no-thinking

# Until a router has been trained, a request that names no budget goes to the baseline alone.
baseline_model: gemma-4-12b
router: ${MODI_DATA:-/data}/router
router_is_optional: true
fuser: ${FUSER_URL:-}
database: ${DATABASE_URL:-}
storage:
  spool_dir: ${MODI_DATA:-/data}/spool  # records wait here while the database is down
presets:
  thrifty: {budget: {fraction: 0.15}}

api_keys:  # one for each team: quotas, the console and the dashboards go by these names
  - name: default
    key: ${MODI_API_KEY}

server:
  drain_s: 130  # if you raise it, raise the API's stop_grace_period and terminationGracePeriodSeconds
