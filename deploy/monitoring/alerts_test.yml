# Each alert is quiet at one time and fires at another.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  # A standby takes over, and then it goes too.
  - interval: 1m
    input_series:
      - {series: 'edgebroker_leading{instance="a"}', values: 1x9 stale}
      - {series: 'edgebroker_leading{instance="b"}', values: 0x9 1x9 0x20}
    alert_rule_test:
      - {eval_time: 15m, alertname: EdgebrokerNoLeader}
      - eval_time: 25m
        alertname: EdgebrokerNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No broker leads, or none can be scraped. Check the brokers and their store."

  # The store fills.
  - interval: 1m
    input_series:
      - {series: 'edgebroker_store_full', values: 0x9 1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: EdgebrokerStoreFull}
      - eval_time: 15m
        alertname: EdgebrokerStoreFull
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "The store is out of memory or disk, so new jobs are refused. Give it more."

  # Results pile up.
  - interval: 1m
    input_series:
      - {series: 'edgebroker_store_used_bytes', values: 60x9 75x20}
      - {series: 'edgebroker_store_budget_bytes', values: 100x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: EdgebrokerStoreBudgetLow}
      - eval_time: 20m
        alertname: EdgebrokerStoreBudgetLow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The store's budget is nearly spent. Raise --store-budget or shorten --retention."

  # One burst and a device over its quota pass, and a queue that stays full does not.
  - interval: 1m
    input_series:
      - {series: 'edgebroker_jobs_refused_total{reason="QUEUE_FULL"}', values: 0 5x19 6+5x20}
      - {series: 'edgebroker_jobs_refused_total{reason="OVER_QUOTA"}', values: 0+9x40}
    alert_rule_test:
      - {eval_time: 12m, alertname: EdgebrokerRefusingJobs}
      - eval_time: 38m
        alertname: EdgebrokerRefusingJobs
        exp_alerts:
          - exp_labels: {severity: critical, reason: QUEUE_FULL}
            exp_annotations:
              summary: "The broker keeps refusing jobs: QUEUE_FULL."

  # A few late jobs pass, and many do not.
  - interval: 1m
    input_series:
      - {series: 'edgebroker_deadlines_total{outcome="missed"}', values: 0+1x24 30+30x24}
      - {series: 'edgebroker_deadlines_total{outcome="met"}', values: 0x24 30+30x24}
    alert_rule_test:
      - {eval_time: 24m, alertname: EdgebrokerJobsLate}
      - eval_time: 48m
        alertname: EdgebrokerJobsLate
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Over a fifth of jobs miss their deadline. Add hosts, or links to sites with room."

  # A job waits and waits.
  - interval: 1m
    input_series:
      - {series: 'edgebroker_oldest_wait_seconds', values: 0+60x30}
    alert_rule_test:
      - {eval_time: 15m, alertname: EdgebrokerJobStuck}
      - eval_time: 25m
        alertname: EdgebrokerJobStuck
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "A job has waited over 15 minutes. Its page on the dashboard says why."

  # A failure passes, and a loss does not.
  - interval: 1m
    input_series:
      - {series: 'edgebroker_jobs_ended_total{state="lost"}', values: 0x9 1x10}
      - {series: 'edgebroker_jobs_ended_total{state="failed"}', values: 0+1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: EdgebrokerJobsLost}
      - eval_time: 12m
        alertname: EdgebrokerJobsLost
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Jobs were lost with their node, or reservations lapsed."

  # A site sleeps, and then its jobs come.
  - interval: 1m
    input_series:
      - {series: 'edgebroker_site_offered_cores{site="lab"}', values: 0x30}
      - {series: 'edgebroker_site_hosts{site="lab"}', values: 3x30}
      - {series: 'edgebroker_site_waiting_jobs{site="lab"}', values: 0x9 4x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: EdgebrokerSiteDown}
      - eval_time: 20m
        alertname: EdgebrokerSiteDown
        exp_alerts:
          - exp_labels: {severity: warning, site: lab}
            exp_annotations:
              summary: "No host at lab takes work, and its jobs are waiting."

  # One fallback passes, and a run of them does not.
  - interval: 1m
    input_series:
      - {series: 'edgebroker_model_fallbacks_total', values: 0 1x19 2+5x20}
    alert_rule_test:
      - {eval_time: 12m, alertname: EdgebrokerModelFallingBack}
      - eval_time: 38m
        alertname: EdgebrokerModelFallingBack
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The model keeps giving way to the thrifty rule. Roll it back, or pin another."

  # A model is rolled back.
  - interval: 1m
    input_series:
      - {series: 'edgebroker_model_rollbacks_total', values: 0x9 1x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: EdgebrokerModelRolledBack}
      - eval_time: 12m
        alertname: EdgebrokerModelRolledBack
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: "A model was rolled back. The dashboard says why."

  # A short fault passes, and a lasting one does not.
  - interval: 1m
    input_series:
      - {series: 'edgebroker_node_fault_info{node="laptop", reason="disk full"}', values: 1 stale _x8 1x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: EdgebrokerNodeUnhealthy}
      - eval_time: 15m
        alertname: EdgebrokerNodeUnhealthy
        exp_alerts:
          - exp_labels: {severity: warning, node: laptop, reason: disk full}
            exp_annotations:
              summary: "The node laptop takes no jobs: disk full."

  # A node reconnects once, and then cannot.
  - interval: 1m
    input_series:
      - {series: 'edgebroker_node_connected{instance="laptop"}', values: 1 0 0 1x6 0x20}
    alert_rule_test:
      - {eval_time: 2m, alertname: EdgebrokerNodeDisconnected}
      - eval_time: 20m
        alertname: EdgebrokerNodeDisconnected
        exp_alerts:
          - exp_labels: {severity: warning, instance: laptop}
            exp_annotations:
              summary: "The node at laptop runs, but cannot reach a broker. See its log."

  # Results are always on their way, until the node is cut off.
  - interval: 1m
    input_series:
      - {series: 'edgebroker_node_unacknowledged_results{instance="laptop"}', values: 3x30}
      - {series: 'edgebroker_node_connected{instance="laptop"}', values: 1x9 0x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: EdgebrokerNodeResultsStuck}
      - eval_time: 15m
        alertname: EdgebrokerNodeResultsStuck
        exp_alerts:
          - exp_labels: {severity: warning, instance: laptop}
            exp_annotations:
              summary: "The node at laptop holds results that it cannot deliver."

  # One trainer has yet to finish a round, and another stopped after its first.
  - interval: 1m
    input_series:
      - {series: 'edgebroker_trainer_last_round_timestamp_seconds{instance="new"}', values: 0x420}
      - {series: 'edgebroker_trainer_last_round_timestamp_seconds{instance="old"}', values: 60x420}
    alert_rule_test:
      - {eval_time: 5h, alertname: EdgebrokerTrainerStalled}
      - eval_time: 7h
        alertname: EdgebrokerTrainerStalled
        exp_alerts:
          - exp_labels: {severity: warning, instance: old}
            exp_annotations:
              summary: "The trainer has finished no round in six hours. See its log."

  # One failed round passes, and a second does not.
  - interval: 1m
    input_series:
      - {series: 'edgebroker_trainer_rounds_total{outcome="failed"}', values: 0x59 1x59 2x30}
      - {series: 'edgebroker_trainer_rounds_total{outcome="no-gain"}', values: 0+1x150}
    alert_rule_test:
      - {eval_time: 110m, alertname: EdgebrokerTrainerFailing}
      - eval_time: 130m
        alertname: EdgebrokerTrainerFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The trainer's rounds keep failing. See its log."
