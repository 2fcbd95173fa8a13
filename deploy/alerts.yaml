# Prometheus rules for `sortgate proxy` and `sortgate serve`, scraped as the job "sortgate".
# Replicas read their figures from one log, so a rule takes their max and never their sum.
groups:
  - name: sortgate
    rules:
      - alert: SortgateDown
        expr: up{job="sortgate"} == 0
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: SortgateNotReady
        expr: sortgate_ready == 0
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} cannot open a log or a model. Run `sortgate status`."

      - alert: SortgateUrgentProblem
        expr: max by (task) (sortgate_urgent_problems) > 0
        for: 10m
        annotations:
          summary: "A problem is costing money or answers. `sortgate status` says what to do."

      - alert: SortgateSavingsFell
        expr: >
          max by (task) (sortgate_accepted_share)
          < max by (task) (avg_over_time(sortgate_accepted_share[1d])) / 2
        for: 1h
        annotations:
          summary: "The gate accepts under half its usual share, so the traffic may have changed."
