# The rules expect the API's scrape job to be named `modi`, or `modi-` and a deployment's name.
groups:
  - name: modi-health
    rules:
      - alert: ModiDown
        expr: max by (job) (up{job=~"modi(-.+)?"}) == 0 or absent(up{job=~"modi(-.+)?"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No API replica can be scraped.
          action: Read the API's log; it names the key of a pool file that it cannot use.

      - alert: ModiRequestsUnanswered
        expr: |
          sum by (job) (rate(modi_requests_total{outcome=~"no_answer|error"}[5m]))
            / sum by (job) (rate(modi_requests_total[5m])) > 0.02
          and sum by (job) (increase(modi_requests_total{outcome=~"no_answer|error"}[5m])) >= 3
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of generation requests get no answer."
          action: Run `modi check`, and compare timeout_s with the latency by model.

      - alert: ModiInternalErrors
        expr: sum by (job, route) (increase(modi_http_requests_total{status="500"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.route }} answered 500."
          action: The log has the traceback under "request failed".

      - alert: ModiOverloaded
        expr: sum by (job) (rate(modi_refusals_total{code="overloaded"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Requests are being turned away with 503.
          action: Add workers if calls are slow; otherwise add API replicas or raise server.max_requests.

      - alert: ModiSlow
        expr: |
          histogram_quantile(0.95, sum by (job, le) (rate(modi_stage_seconds_bucket{stage="models"}[5m]))) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One request in twenty waits over a minute for its models.
          action: Find the model in the latency by model, and give it more replicas.

      - alert: ModiModelDown
        expr: max by (job, model) (modi_worker_healthy) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has no healthy worker, so requests do without it."
          action: Run `modi check`, and read the worker's log.

      - alert: ModiWorkerDown
        expr: |
          min by (job, model, address) (modi_worker_healthy) == 0
          and on (job, model) max by (job, model) (modi_worker_healthy) == 1
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.model }} is failing at {{ $labels.address }}, but is still served."
          action: Read the worker's log, and check that every API replica can reach it.

      - alert: ModiCallsFailing
        expr: |
          sum by (job, model) (rate(modi_calls_total{status=~"failed|timeout|empty"}[10m]))
            / sum by (job, model) (rate(modi_calls_total[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.model }} fail."
          action: Each reply's candidates carry the error.

      - alert: ModiFuserFailing
        expr: |
          (max by (job) (up{job="fuser"}) == 0 and on () max(modi_has_gen_fuser) == 1)
          or sum by (job) (rate(modi_fuser_requests_total{status=~"5.."}[10m]))
            / sum by (job) (rate(modi_fuser_requests_total[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: GEN-FUSER is down or failing, so the best candidate is returned unfused.
          action: Read the fuser's log, and check the GPU's free memory.

      - alert: ModiDatabaseDown
        expr: min by (job) (modi_database_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The database does not answer, so keys with a quota get 503s.
          action: Restore it. Meanwhile the records of requests wait on disk, in storage.spool_dir.

      - alert: ModiRecordsDropped
        expr: sum by (job) (increase(modi_records_dropped_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Records of requests were lost, so /usage is below the true spending.
          action: Restore the database, and make storage.spool_dir writable. The log has a line for each request.

      - alert: ModiReloadRefused
        expr: min by (job) (modi_reload_ok) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The pool file or router on disk cannot be used. The old ones serve on, but a restart would fail.
          action: The log names the key and the fault.

  - name: modi-cost
    rules:
      - alert: ModiBudgetOvershoot
        expr: sum by (job, key) (increase(modi_overshoots_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A request of {{ $labels.key }} was billed past its limit."
          action: A worker ran past its cap. Raise that model's token_margin.

      - alert: ModiSpendSurge
        # In money, or else in FLOPs. A key under a day old has no earlier pace, and stays quiet.
        expr: |
          (
            sum by (job, key) (rate(modi_usd_total[1h]))
              / (sum by (job, key) (rate(modi_usd_total[1h] offset 1d)) > 0)
            or sum by (job, key) (rate(modi_flops_total[1h]))
              / (sum by (job, key) (rate(modi_flops_total[1h] offset 1d)) > 0)
          ) > 5
          and sum by (job, key) (increase(modi_requests_total[1h])) > 100
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.key }} spends {{ $value | printf "%.0f" }} times what it did at this hour yesterday.'
          action: Ask the team. The key's max_budget caps each of its requests.

      - alert: ModiSpendHigh
        # Set this amount to what would surprise you.
        expr: sum by (job, key) (increase(modi_usd_total[1h])) > 50
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.key }} spent ${{ $value | printf "%.2f" }} in the last hour.'
          action: Find the requests in the console's Usage view. A quota caps a key's spending.

      - alert: ModiCostsMoreThanBaseline
        expr: |
          sum by (job, key) (increase(modi_usd_total[6h]))
            - (sum by (job, key) (increase(modi_baseline_usd_total[6h])) > 0) > 5
        for: 30m
        labels: {severity: info}
        annotations:
          summary: '{{ $labels.key }} spent ${{ $value | printf "%.2f" }} more in six hours than the baseline model would cost.'
          action: A request with a budget and no target buys the best answer that it can. Give it a target.

      - alert: ModiQuotaNearlyUsed
        expr: |
          max by (job, key, unit, per) (modi_quota_used{per!~"minute|hour", key!="(capture)"})
            / max by (job, key, unit, per) (modi_quota_limit) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.key }} has used {{ $value | humanizePercentage }} of its {{ $labels.unit }} for the {{ $labels.per }}."
          action: Raise the quota in the pool file, or the key will get 429s until the period ends.

      - alert: ModiQualityBelowTarget
        expr: |
          max by (job, key, workload) (modi_workload_loss{bound="low"})
            > max by (job, key, workload) (modi_workload_allowed_loss)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Workload {{ $labels.workload }} of {{ $labels.key }} loses at least {{ $value | humanizePercentage }} against the baseline."
          action: Read GET /autopilot. A learned router falls back by itself; retrain or remove the pool file's.

      - alert: ModiWorkloadFellBack
        expr: max by (job, key, workload) (modi_workload_state{state="fallen_back"}) == 1
        labels: {severity: warning}
        annotations:
          summary: "Workload {{ $labels.workload }} of {{ $labels.key }} lost too much, and is back on the baseline."
          action: Its traffic or a model has changed, and it costs more until it has been learned anew.

      - alert: ModiBudgetsTooSmall
        expr: |
          sum by (job, key) (rate(modi_refusals_total{code="budget_too_small"}[15m]))
            > 0.1 * sum by (job, key) (rate(modi_requests_total[15m]))
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.key }} is often refused because its budget pays for no model."
          action: Each refusal carries the minimum that would be accepted.

      - alert: ModiAnswersCutShort
        expr: |
          sum by (job, key) (rate(modi_answers_total{finish_reason="length"}[15m]))
            / sum by (job, key) (rate(modi_answers_total[15m])) > 0.2
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the answers to {{ $labels.key }} are cut short."
          action: Raise the budget or max_tokens, or train a router, which predicts lengths.
