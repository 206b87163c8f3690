# promtool test rules deploy/prometheus/alerts.test.yml
# Each test lists every alert that fires, so a neighbouring series that is fine must stay quiet.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: one replica down is quiet, and all of them is not
    interval: 1m
    input_series:
      - {series: 'up{job="modi", instance="a"}', values: 0x20}
      - {series: 'up{job="modi", instance="b"}', values: 1x9 0x10}
      - {series: 'up{job="vllm", instance="c"}', values: 0x20}
    promql_expr_test:
      - {expr: &firing 'ALERTS{alertstate="firing"}', eval_time: 11m, exp_samples: []}
    alert_rule_test:
      - alertname: ModiDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: modi, severity: critical}
            exp_annotations:
              summary: No API replica can be scraped.
              action: Read the API's log; it names the key of a pool file that it cannot use.

  - name: no target at all
    interval: 1m
    promql_expr_test:
      - expr: &which count without (job, severity, alertstate) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{alertname="ModiDown"}', value: 1}]

  - name: a busy service with a little of every fault is quiet
    interval: 1m
    input_series:
      - &up {series: 'up{job="modi"}', values: 1x1600}
      - {series: 'modi_requests_total{job="modi", key="a", outcome="answered"}', values: 0+100x60}
      - {series: 'modi_requests_total{job="modi", key="a", outcome="no_answer"}', values: 0+1x60}
      - {series: 'modi_requests_total{job="modi", key="a", outcome="cancelled"}', values: 0+20x60}
      - {series: 'modi_http_requests_total{job="modi", route="/generate", status="500"}', values: 7x60}
      - {series: 'modi_overshoots_total{job="modi", key="a"}', values: 3x60}
      - {series: 'up{job="fuser"}', values: 0x60}
      - {series: 'modi_has_gen_fuser{job="modi"}', values: 0x60}
      - {series: 'modi_usd_total{job="modi", key="a"}', values: 0+0.5x60}
      - {series: 'modi_baseline_usd_total{job="modi", key="a"}', values: 0+1x60}
      - {series: 'modi_database_up{job="modi"}', values: 1x59 0}
      - {series: 'modi_quota_used{job="modi", key="a", unit="requests", per="minute"}', values: 10x60}
      - {series: 'modi_quota_limit{job="modi", key="a", unit="requests", per="minute"}', values: 10x60}
      - {series: 'modi_workload_loss{job="modi", key="a", workload="w", bound="estimate"}', values: 0.02x60}
      - {series: 'modi_workload_loss{job="modi", key="a", workload="w", bound="low"}', values: 0.004x60}
      - {series: 'modi_workload_allowed_loss{job="modi", key="a", workload="w"}', values: 0.005x60}
      - {series: 'modi_workload_state{job="modi", key="a", workload="w", state="fallen_back"}', values: 0x60}
      - {series: 'modi_refusals_total{job="modi", key="a", code="budget_too_small"}', values: 0+5x60}
      - {series: 'modi_refusals_total{job="modi", key="a", code="overloaded"}', values: 0x57 40x2}
      - {series: 'modi_calls_total{job="modi", model="m", status="ok"}', values: 0+100x60}
      - {series: 'modi_calls_total{job="modi", model="m", status="failed"}', values: 0+5x60}
      - {series: 'modi_calls_total{job="modi", model="m", status="cancelled"}', values: 0+50x60}
      - {series: 'modi_answers_total{job="modi", key="a", finish_reason="stop"}', values: 0+90x60}
      - {series: 'modi_answers_total{job="modi", key="a", finish_reason="length"}', values: 0+10x60}
      - {series: 'modi_worker_healthy{job="modi", model="m", address="x"}', values: 1x57 0x2}
      - {series: 'modi_stage_seconds_bucket{job="modi", stage="models", le="40.0"}', values: 0+97x60}
      - {series: 'modi_stage_seconds_bucket{job="modi", stage="models", le="160.0"}', values: 0+100x60}
      - {series: 'modi_stage_seconds_bucket{job="modi", stage="models", le="+Inf"}', values: 0+100x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 60m, exp_samples: []}

  - name: one failure on an idle service pages nobody
    interval: 1m
    input_series:
      - *up
      - {series: 'modi_requests_total{job="modi", key="a", outcome="no_answer"}', values: 0 0 1 1 1 2 2 2 3 3 3 4}
    promql_expr_test:
      - {expr: *firing, eval_time: 11m, exp_samples: []}

  - name: requests go unanswered, fail, are turned away and wait
    interval: 1m
    input_series:
      - *up
      - {series: 'modi_requests_total{job="modi", key="a", outcome="answered"}', values: 0+95x20}
      - {series: 'modi_requests_total{job="modi", key="a", outcome="no_answer"}', values: 0+5x20}
      - {series: 'modi_http_requests_total{job="modi", route="/route", status="500"}', values: 0x17 1x2}
      - {series: 'modi_refusals_total{job="modi", key="a", code="overloaded"}', values: 0+3x20}
      - {series: 'modi_stage_seconds_bucket{job="modi", stage="models", le="80.0"}', values: 0+90x20}
      - {series: 'modi_stage_seconds_bucket{job="modi", stage="models", le="+Inf"}', values: 0+100x20}
    promql_expr_test:
      - expr: *which
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ModiRequestsUnanswered"}', value: 1}
          - {labels: '{alertname="ModiInternalErrors", route="/route"}', value: 1}
          - {labels: '{alertname="ModiOverloaded"}', value: 1}
          - {labels: '{alertname="ModiSlow"}', value: 1}

  - name: a model is down, another has lost a replica, a third fails its calls
    interval: 1m
    input_series:
      - *up
      - {series: 'modi_worker_healthy{job="modi", model="gone", address="x"}', values: 0x20}
      - {series: 'modi_worker_healthy{job="modi", model="half", address="x"}', values: 0x20}
      - {series: 'modi_worker_healthy{job="modi", model="half", address="y"}', values: 1x20}
      - {series: 'modi_calls_total{job="modi", model="flaky", status="ok"}', values: 0+8x20}
      - {series: 'modi_calls_total{job="modi", model="flaky", status="timeout"}', values: 0+2x20}
    promql_expr_test:
      - expr: *which
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ModiModelDown", model="gone"}', value: 1}
          - {labels: '{alertname="ModiWorkerDown", model="half", address="x"}', value: 1}
          - {labels: '{alertname="ModiCallsFailing", model="flaky"}', value: 1}

  - name: the fuser fails a fifth of its requests, recovers, and goes down
    interval: 1m
    input_series:
      - *up
      - {series: 'up{job="fuser"}', values: 1x39 0x15}
      - {series: 'modi_has_gen_fuser{job="modi"}', values: 1x55}
      - {series: 'modi_fuser_requests_total{job="fuser", status="200"}', values: 0+8x39}
      - {series: 'modi_fuser_requests_total{job="fuser", status="500"}', values: 0+2x19 40x19}
    promql_expr_test:
      - {expr: *which, eval_time: 15m, exp_samples: &fuser [{labels: '{alertname="ModiFuserFailing"}', value: 1}]}
      - {expr: *which, eval_time: 39m, exp_samples: []}
      - {expr: *which, eval_time: 52m, exp_samples: *fuser}

  - name: a single overshoot, tight budgets and cut answers
    interval: 1m
    input_series:
      - *up
      - {series: 'modi_overshoots_total{job="modi", key="a"}', values: 0x37 1x2}
      - {series: 'modi_requests_total{job="modi", key="b", outcome="answered"}', values: 0x40}
      - {series: 'modi_refusals_total{job="modi", key="b", code="budget_too_small"}', values: 0+2x40}
      - {series: 'modi_answers_total{job="modi", key="c", finish_reason="stop"}', values: 0+7x40}
      - {series: 'modi_answers_total{job="modi", key="c", finish_reason="length"}', values: 0+3x40}
    promql_expr_test:
      - expr: *which
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="ModiBudgetOvershoot", key="a"}', value: 1}
          - {labels: '{alertname="ModiBudgetsTooSmall", key="b"}', value: 1}
          - {labels: '{alertname="ModiAnswersCutShort", key="c"}', value: 1}

  - name: the database is down, records are lost and a reload was refused
    interval: 1m
    input_series:
      - *up
      - {series: 'modi_database_up{job="modi"}', values: 0x10}
      - {series: 'modi_records_dropped_total{job="modi"}', values: 0x7 5x2}
      - {series: 'modi_reload_ok{job="modi"}', values: 0x10}
    promql_expr_test:
      - expr: *which
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="ModiDatabaseDown"}', value: 1}
          - {labels: '{alertname="ModiRecordsDropped"}', value: 1}
          - {labels: '{alertname="ModiReloadRefused"}', value: 1}

  - name: a team spends a dollar a minute, twice the baseline, near its quota, for worse answers
    interval: 1m
    input_series:
      - *up
      - {series: 'modi_usd_total{job="modi", key="a"}', values: 0+1x70}
      - {series: 'modi_baseline_usd_total{job="modi", key="a"}', values: 0+0.5x70}
      - {series: 'modi_quota_used{job="modi", key="a", unit="usd", per="month"}', values: 95x70}
      - {series: 'modi_quota_limit{job="modi", key="a", unit="usd", per="month"}', values: 100x70}
      - {series: 'modi_workload_loss{job="modi", key="a", workload="w", bound="low"}', values: 0.05x70}
      - {series: 'modi_workload_allowed_loss{job="modi", key="a", workload="w"}', values: 0.005x70}
      - {series: 'modi_workload_allowed_loss{job="modi", key="lenient", workload="w"}', values: 0.25x70}
      - {series: 'modi_workload_state{job="modi", key="a", workload="w", state="fallen_back"}', values: 1x70}
    promql_expr_test:
      - expr: *which
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="ModiSpendHigh", key="a"}', value: 1}
          - {labels: '{alertname="ModiCostsMoreThanBaseline", key="a"}', value: 1}
          - {labels: '{alertname="ModiQuotaNearlyUsed", key="a", unit="usd", per="month"}', value: 1}
          - {labels: '{alertname="ModiQualityBelowTarget", key="a", workload="w"}', value: 1}
          - {labels: '{alertname="ModiWorkloadFellBack", key="a", workload="w"}', value: 1}

  - name: only the busy team that spends far more than yesterday surges
    interval: 1m
    input_series:
      - *up
      - {series: 'modi_flops_total{job="modi", key="surging"}', values: 0+10x1439 14400+100x160}
      - {series: 'modi_flops_total{job="modi", key="steady"}', values: 0+100x1600}
      - {series: 'modi_flops_total{job="modi", key="tiny"}', values: 0+10x1439 14400+100x160}
      - {series: 'modi_flops_total{job="modi", key="new"}', values: 0x1439 0+100x160}
      - {series: 'modi_flops_total{job="modi", key="cheaper"}', values: 0+10x1439 14400+100x160}
      - {series: 'modi_usd_total{job="modi", key="cheaper"}', values: 0+0.01x1600}
      - {series: 'modi_requests_total{job="modi", key="cheaper"}', values: 0+10x1600}
      - {series: 'modi_requests_total{job="modi", key="surging"}', values: 0+10x1600}
      - {series: 'modi_requests_total{job="modi", key="steady"}', values: 0+10x1600}
      - {series: 'modi_requests_total{job="modi", key="tiny"}', values: 0+1x1600}
      - {series: 'modi_requests_total{job="modi", key="new"}', values: 0+10x1600}
    alert_rule_test:
      - alertname: ModiSpendSurge
        eval_time: 26h
        exp_alerts:
          - exp_labels: {job: modi, key: surging, severity: warning}
            exp_annotations:
              summary: surging spends 10 times what it did at this hour yesterday.
              action: Ask the team. The key's max_budget caps each of its requests.
