# Alerts for one edgebroker cluster. Test them with `promtool test rules alerts_test.yml`.
groups:
  - name: edgebroker
    rules:
      - alert: EdgebrokerNoLeader
        expr: absent(sum(edgebroker_leading) > 0)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No broker leads, or none can be scraped. Check the brokers and their store.

      - alert: EdgebrokerStoreFull
        expr: edgebroker_store_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The store is out of memory or disk, so new jobs are refused. Give it more.

      # New jobs are refused from 80%.
      - alert: EdgebrokerStoreBudgetLow
        expr: edgebroker_store_used_bytes / edgebroker_store_budget_bytes > 0.7
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The store's budget is nearly spent. Raise --store-budget or shorten --retention.

      - alert: EdgebrokerRefusingJobs
        expr: sum by (reason) (increase(edgebroker_jobs_refused_total{reason=~"QUEUE_FULL|STORE_FULL"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The broker keeps refusing jobs: {{ $labels.reason }}."

      - alert: EdgebrokerJobsLate
        expr: |
          sum(increase(edgebroker_deadlines_total{outcome="missed"}[10m]))
            / (sum(increase(edgebroker_deadlines_total[10m])) >= 20) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a fifth of jobs miss their deadline. Add hosts, or links to sites with room.

      - alert: EdgebrokerJobStuck
        expr: edgebroker_oldest_wait_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A job has waited over 15 minutes. Its page on the dashboard says why.

      - alert: EdgebrokerJobsLost
        expr: sum(increase(edgebroker_jobs_ended_total{state="lost"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Jobs were lost with their node, or reservations lapsed.

      # Laptops sleep, so a site that is away matters only while its jobs wait.
      - alert: EdgebrokerSiteDown
        expr: edgebroker_site_offered_cores == 0 and edgebroker_site_hosts > 0 and edgebroker_site_waiting_jobs > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No host at {{ $labels.site }} takes work, and its jobs are waiting."

      - alert: EdgebrokerModelFallingBack
        expr: sum(increase(edgebroker_model_fallbacks_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The model keeps giving way to the thrifty rule. Roll it back, or pin another.

      - alert: EdgebrokerModelRolledBack
        expr: sum(increase(edgebroker_model_rollbacks_total[30m])) > 0
        labels: {severity: info}
        annotations:
          summary: A model was rolled back. The dashboard says why.

      - alert: EdgebrokerNodeUnhealthy
        expr: edgebroker_node_fault_info == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The node {{ $labels.node }} takes no jobs: {{ $labels.reason }}."

      - alert: EdgebrokerNodeDisconnected
        expr: edgebroker_node_connected == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The node at {{ $labels.instance }} runs, but cannot reach a broker. See its log."

      - alert: EdgebrokerNodeResultsStuck
        expr: edgebroker_node_unacknowledged_results > 0 and edgebroker_node_connected == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The node at {{ $labels.instance }} holds results that it cannot deliver."

      # The gauge is 0 until the first round.
      - alert: EdgebrokerTrainerStalled
        expr: time() - (edgebroker_trainer_last_round_timestamp_seconds > 0) > 6 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The trainer has finished no round in six hours. See its log.

      - alert: EdgebrokerTrainerFailing
        expr: sum(increase(edgebroker_trainer_rounds_total{outcome="failed"}[6h])) > 1.5
        labels: {severity: warning}
        annotations:
          summary: The trainer's rounds keep failing. See its log.
