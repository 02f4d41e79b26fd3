groups:
  - name: trimtab
    rules:
      - alert: TrimtabAtCeiling
        expr: max by (service, code) (trimtab_container_problems{code=~"cpu-ceiling|memory-ceiling"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} is short at its {{ $labels.code }}; raise its .max label, or add replicas"
      - alert: TrimtabOOMKill
        expr: max by (service) (trimtab_container_problems{code="oom-kill"} or trimtab_service_problems{code="oom-kill"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "A process of {{ $labels.service }} was killed for lack of memory; see trimtab explain"
      - alert: TrimtabServiceDown
        expr: max by (service) (trimtab_service_problems{code="down"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} has a container that is unhealthy, cannot start, or failed and was not started again; see trimtab explain"
      - alert: TrimtabRestartLoop
        expr: max by (service) (trimtab_service_problems{code="restart-loop"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} keeps restarting; see trimtab explain"
      - alert: TrimtabRequestsFailing
        expr: max by (service) (trimtab_service_problems{code="errors"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} fails requests or leaves them unanswered; trimtab status says how many"
      - alert: TrimtabSLOMissed
        expr: min by (service) (trimtab_service_slo_slack_ratio) < 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} misses its SLO; see trimtab explain"
      - alert: TrimtabSLOUnmeasured
        expr: max by (service) (trimtab_service_problems{code="slo-unmeasured"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} has an SLO that nothing measures; trimtab status says why"
      - alert: TrimtabSuspectedLeak
        expr: max by (service) (trimtab_container_problems{code="suspected-leak"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} grows under flat load; trimtab status has the time left"
      - alert: TrimtabAgentGone
        expr: up{job=~"trimtab|trimtab-agent"} == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The agent on {{ $labels.instance }} does not answer, so no limit there follows its need"
      - alert: TrimtabNoCoordinator
        expr: count(up{job="trimtab-coordinator"}) unless max(trimtab_coordinator_acting) == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "No coordinator acts; agents keep their last policy, and nothing can be changed"
      - alert: TrimtabBadLabel
        expr: max by (service) (trimtab_container_problems{code="bad-label"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} has a bad trimtab label; trimtab status names it"
      - alert: TrimtabForgottenPause
        expr: max(trimtab_coordinator_pauses) > 0
        for: 24h
        labels: {severity: warning}
        annotations:
          summary: "Limits have been paused for a day; trimtab resume lifts that"
