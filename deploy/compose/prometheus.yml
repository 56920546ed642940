global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: edgebroker
    scheme: https
    authorization:
      credentials_file: /var/lib/edgebroker/token
    tls_config:
      ca_file: /var/lib/edgebroker/ca.pem
      server_name: edgebroker
    static_configs:
      - targets: ["broker:7444"]

  - job_name: edgebroker-node
    static_configs:
      - targets: ["lab:7445", "edge:7445"]

  - job_name: edgebroker-trainer
    static_configs:
      - targets: ["trainer:7446"]
