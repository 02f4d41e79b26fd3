# promtool test rules alerts_test.yml. Each alert is quiet at first, and then fires.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'trimtab_container_problems{service="web",code="cpu-ceiling"}', values: 1x20}
    alert_rule_test:
      - {alertname: TrimtabAtCeiling, eval_time: 5m}
      - alertname: TrimtabAtCeiling
        eval_time: 15m
        exp_alerts:
          - exp_labels: {service: web, code: cpu-ceiling, severity: warning}
            exp_annotations:
              summary: "web is short at its cpu-ceiling; raise its .max label, or add replicas"
  - interval: 1m
    input_series:
      - {series: 'trimtab_container_problems{service="web",code="oom-kill"}', values: _x5 1x10}
    alert_rule_test:
      - {alertname: TrimtabOOMKill, eval_time: 2m}
      - alertname: TrimtabOOMKill
        eval_time: 8m
        exp_alerts:
          - exp_labels: {service: web, severity: critical}
            exp_annotations:
              summary: "A process of web was killed for lack of memory; see trimtab explain"
  - interval: 1m
    input_series:
      - {series: 'trimtab_container_problems{service="web",code="suspected-leak"}', values: 1x30}
    alert_rule_test:
      - {alertname: TrimtabSuspectedLeak, eval_time: 10m}
      - alertname: TrimtabSuspectedLeak
        eval_time: 20m
        exp_alerts:
          - exp_labels: {service: web, severity: warning}
            exp_annotations:
              summary: "web grows under flat load; trimtab status has the time left"
  - interval: 1m
    input_series:
      - {series: 'up{job="trimtab-agent",instance="n2"}', values: 1x5 0x10}
    alert_rule_test:
      - {alertname: TrimtabAgentGone, eval_time: 7m}
      - alertname: TrimtabAgentGone
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: trimtab-agent, instance: n2, severity: critical}
            exp_annotations:
              summary: "The agent on n2 does not answer, so no limit there follows its need"
  - interval: 1m
    input_series:
      - {series: 'up{job="trimtab-coordinator",instance="n1"}', values: 1x10 0x20}
      - {series: 'trimtab_coordinator_acting{instance="n1"}', values: 1x10 stale}
    alert_rule_test:
      - {alertname: TrimtabNoCoordinator, eval_time: 9m}
      - alertname: TrimtabNoCoordinator
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No coordinator acts; agents keep their last policy, and nothing can be changed"
  - interval: 1m
    input_series:
      - {series: 'trimtab_container_problems{service="web",code="bad-label"}', values: 1x10}
    alert_rule_test:
      - {alertname: TrimtabBadLabel, eval_time: 2m}
      - alertname: TrimtabBadLabel
        eval_time: 8m
        exp_alerts:
          - exp_labels: {service: web, severity: warning}
            exp_annotations:
              summary: "web has a bad trimtab label; trimtab status names it"
  - interval: 1m
    input_series:
      - {series: 'trimtab_coordinator_pauses', values: 1x1600}
    alert_rule_test:
      - {alertname: TrimtabForgottenPause, eval_time: 23h}
      - alertname: TrimtabForgottenPause
        eval_time: 25h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Limits have been paused for a day; trimtab resume lifts that"
  - interval: 1m
    input_series:
      - {series: 'trimtab_service_problems{service="web",code="oom-kill"}', values: _x5 1x30}
    alert_rule_test:
      - {alertname: TrimtabOOMKill, eval_time: 2m}
      - alertname: TrimtabOOMKill
        eval_time: 6m
        exp_alerts:
          - exp_labels: {service: web, severity: critical}
            exp_annotations:
              summary: "A process of web was killed for lack of memory; see trimtab explain"
  - interval: 1m
    input_series:
      - {series: 'trimtab_service_problems{service="web",code="down"}', values: _x5 1x30}
    alert_rule_test:
      - {alertname: TrimtabServiceDown, eval_time: 5m}
      - alertname: TrimtabServiceDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {service: web, severity: critical}
            exp_annotations:
              summary: "web has a container that is unhealthy, cannot start, or failed and was not started again; see trimtab explain"
  - interval: 1m
    input_series:
      - {series: 'trimtab_service_problems{service="web",code="restart-loop"}', values: _x5 1x30}
    alert_rule_test:
      - {alertname: TrimtabRestartLoop, eval_time: 5m}
      - alertname: TrimtabRestartLoop
        eval_time: 7m
        exp_alerts:
          - exp_labels: {service: web, severity: critical}
            exp_annotations:
              summary: "web keeps restarting; see trimtab explain"
  - interval: 1m
    input_series:
      - {series: 'trimtab_service_problems{service="web",code="errors"}', values: _x5 1x30}
    alert_rule_test:
      - {alertname: TrimtabRequestsFailing, eval_time: 6m}
      - alertname: TrimtabRequestsFailing
        eval_time: 8m
        exp_alerts:
          - exp_labels: {service: web, severity: critical}
            exp_annotations:
              summary: "web fails requests or leaves them unanswered; trimtab status says how many"
  - interval: 1m
    input_series:
      - {series: 'trimtab_service_slo_slack_ratio{service="web"}', values: 0.5x4 -1x30}
    alert_rule_test:
      - {alertname: TrimtabSLOMissed, eval_time: 8m}
      - alertname: TrimtabSLOMissed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {service: web, severity: critical}
            exp_annotations:
              summary: "web misses its SLO; see trimtab explain"
  - interval: 1m
    input_series:
      - {series: 'trimtab_service_problems{service="web",code="slo-unmeasured"}', values: _x5 1x30}
    alert_rule_test:
      - {alertname: TrimtabSLOUnmeasured, eval_time: 15m}
      - alertname: TrimtabSLOUnmeasured
        eval_time: 25m
        exp_alerts:
          - exp_labels: {service: web, severity: warning}
            exp_annotations:
              summary: "web has an SLO that nothing measures; trimtab status says why"
