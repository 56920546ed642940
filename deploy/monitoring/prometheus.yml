# Scrapes a fleet. docs/monitoring.md says how to make the two files that it names; change the targets to yours.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: edgebroker
    scheme: https
    authorization:
      credentials_file: monitor.token
    tls_config:
      ca_file: ca.pem
      # The name in the cluster's certificate, whatever a broker's address is.
      server_name: edgebroker
    static_configs:
      - targets: ["localhost:7444"]

  - job_name: edgebroker-node
    static_configs:
      - targets: ["localhost:7445"]

  - job_name: edgebroker-trainer
    static_configs:
      - targets: ["localhost:7446"]
