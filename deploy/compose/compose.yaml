# A whole fleet on one machine. docs/deployment.md says how to start and use it.
name: edgebroker

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-edgebroker: &edgebroker
  <<: *confined
  image: edgebroker:0.1.0
  # The broker's service builds it; it must never come from a registry.
  pull_policy: never

# Writes one credential into one service's volume, at the first start. No service but these sees the admin's.
x-credential: &credential
  <<: *edgebroker
  restart: "no"
  entrypoint: [sh, /etc/edgebroker/credential.sh]
  environment:
    EDGEBROKER_CONFIG: /run/broker/state/admin.toml
  configs:
    - {source: credential-script, target: /etc/edgebroker/credential.sh}
  depends_on:
    broker: {condition: service_healthy}

x-node: &node
  <<: *edgebroker
  command: >-
    node --config /var/lib/edgebroker/credential.toml --state-dir /var/lib/edgebroker/state --user nobody
    --metrics-port 7445 --metrics-host 0.0.0.0
  # Root, but only to run jobs as a user who cannot read the credential.
  user: root
  cap_add: [SETUID, SETGID, CHOWN, KILL, DAC_OVERRIDE, FOWNER, SYS_PTRACE]
  init: true
  stop_grace_period: 20s

services:
  # It has no network. The broker reaches it by a socket in its volume.
  redis:
    <<: *confined
    image: redis:7.4
    user: redis
    network_mode: none
    command: >-
      redis-server --dir /data --port 0 --unixsocket /data/redis.sock --unixsocketperm 666
      --appendonly yes --appendfsync always --maxmemory 2gb
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, -e, -s, /data/redis.sock, ping]
      interval: 5s

  broker:
    <<: *edgebroker
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    command: >-
      broker --state-dir /var/lib/edgebroker/state --topology /etc/edgebroker/topology.toml
      --store unix:///run/redis/redis.sock --advertise broker:7443
    environment:
      EDGEBROKER_CONFIG: /var/lib/edgebroker/state/admin.toml
    configs:
      - {source: topology, target: /etc/edgebroker/topology.toml}
    volumes: ["broker:/var/lib/edgebroker", "redis:/run/redis:ro"]
    ports: ["127.0.0.1:7443:7443", "127.0.0.1:7444:7444"]
    healthcheck:
      test: [CMD, edgebroker, status]
      interval: 10s
      start_period: 30s
    depends_on:
      redis: {condition: service_healthy}

  lab-credential:
    <<: *credential
    command: lab --role node --site lab
    volumes: ["broker:/run/broker:ro", "lab:/var/lib/edgebroker"]
  lab:
    <<: *node
    volumes: ["lab:/var/lib/edgebroker"]
    depends_on:
      lab-credential: {condition: service_completed_successfully}

  edge-credential:
    <<: *credential
    command: edge --role node --site edge
    volumes: ["broker:/run/broker:ro", "edge:/var/lib/edgebroker"]
  edge:
    <<: *node
    volumes: ["edge:/var/lib/edgebroker"]
    depends_on:
      edge-credential: {condition: service_completed_successfully}

  trainer-credential:
    <<: *credential
    command: trainer --role trainer
    volumes: ["broker:/run/broker:ro", "trainer:/var/lib/edgebroker"]
  trainer:
    <<: *edgebroker
    image: edgebroker-trainer:0.1.0
    build: {context: ../.., dockerfile: deploy/Dockerfile, args: {EXTRA: train}}
    command: >-
      trainer --config /var/lib/edgebroker/credential.toml --state-dir /var/lib/edgebroker/state
      --metrics-port 7446 --metrics-host 0.0.0.0
    volumes: ["trainer:/var/lib/edgebroker"]
    depends_on:
      trainer-credential: {condition: service_completed_successfully}

  prometheus-credential:
    <<: *credential
    command: prometheus --role monitor
    volumes: ["broker:/run/broker:ro", "prometheus:/var/lib/edgebroker"]
  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    # The user who owns its token.
    user: "10001:10001"
    entrypoint: [prometheus]
    command: --config.file=/etc/edgebroker/prometheus.yml --storage.tsdb.path=/var/lib/edgebroker/data
    configs:
      - {source: prometheus, target: /etc/edgebroker/prometheus.yml}
      - {source: alerts, target: /etc/edgebroker/alerts.yml}
    volumes: ["prometheus:/var/lib/edgebroker"]
    ports: ["127.0.0.1:9090:9090"]
    depends_on:
      prometheus-credential: {condition: service_completed_successfully}

configs:
  topology: {file: topology.toml}
  credential-script: {file: credential.sh}
  prometheus: {file: prometheus.yml}
  alerts: {file: ../monitoring/alerts.yml}

volumes:
  redis:
  broker:
  lab:
  edge:
  trainer:
  prometheus:
