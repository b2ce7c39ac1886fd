# See docs/containers.md. Set RETINUE_SERVICE_PASSWORD, then: docker compose up --build --wait
name: retinue

x-container: &container
  image: retinue:local
  pull_policy: never
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-credentials: &credentials
  RETINUE_NATS_URL: nats://nats:4222
  RETINUE_NATS_USER: service
  RETINUE_NATS_PASSWORD: ${RETINUE_SERVICE_PASSWORD:?make one with `openssl rand -hex 32`}

x-project: &project ${RETINUE_PROJECT_DIR:-./examples/licence_audit}:/project:ro

x-service: &service
  <<: *container
  restart: unless-stopped
  environment: *credentials
  depends_on:
    deploy: {condition: service_completed_successfully}
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - >-
        import http.client, os, sys;
        health = http.client.HTTPConnection("127.0.0.1", int(os.environ["RETINUE_METRICS_PORT"]));
        health.request("GET", "/readyz");
        answer = health.getresponse();
        print(answer.read().decode());
        sys.exit(answer.status != 200)
    interval: 5s
    timeout: 3s
    start_period: 60s

services:
  nats:
    image: nats:2.15.1-alpine
    command: [nats-server, --config, /etc/nats/retinue.conf, --http_port, "8222"]
    restart: unless-stopped
    environment:
      RETINUE_SERVICE_PASSWORD: '"${RETINUE_SERVICE_PASSWORD:?make one with `openssl rand -hex 32`}"'
      RETINUE_BROKER_STORE: '"/data"'
      RETINUE_BROKER_STORE_SIZE: ${RETINUE_BROKER_STORE_SIZE:-20GB}
    ports: ["127.0.0.1:4222:4222"]
    volumes:
      - ./deploy/nats.conf:/etc/nats/retinue.conf:ro
      - broker:/data
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
      interval: 5s
      timeout: 3s
      start_period: 60s

  # It builds the image that the others use, publishes the project's definitions, and ends.
  deploy:
    <<: *container
    build: .
    command: [deploy]
    environment: *credentials
    volumes: [*project]
    depends_on:
      nats: {condition: service_healthy}

  compiler:
    <<: *service
    command: [serve, compiler]
    environment:
      <<: *credentials
      RETINUE_STORE_DIR: /broker # It only asks how much of that disk is free.
    volumes: ["broker:/broker:ro"]

  scheduler:
    <<: *service
    command: [serve, scheduler]

  approvals:
    <<: *service
    command: [serve, approvals]
    env_file: [{path: approvals.env, required: false}] # The secrets that `notify` names.
    environment:
      <<: *credentials
      RETINUE_CONSOLE_URL: &console-url ${RETINUE_CONSOLE_URL:-http://127.0.0.1:8422}
    volumes: ["approvals:/data"]

  projection:
    <<: *service
    command: [serve, projection]
    volumes: ["projection:/data"]

  worker:
    <<: *service
    command: [serve, worker]
    env_file: [{path: worker.env, required: false}] # Models' keys, and whatever your tools need.
    volumes: [*project, "worker:/data"]

  # It is a plain client, so the process that faces the network has no password.
  console:
    <<: *service
    command: [serve, console]
    environment:
      RETINUE_NATS_URL: nats://nats:4222
      RETINUE_CONSOLE_HOST: 0.0.0.0
      RETINUE_CONSOLE_URL: *console-url
      RETINUE_CONSOLE_ALLOWED_HOSTS: console
      RETINUE_CONSOLE_TARGETS: compiler=compiler:9100,scheduler=scheduler:9100,approvals=approvals:9100,projection=projection:9100,worker=worker:9100
    ports: ["127.0.0.1:8422:8422"]

  prometheus:
    image: prom/prometheus:v2.53.4
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 5s
      timeout: 3s
      start_period: 30s

  # Anyone who reaches it can look, and nobody can sign in.
  grafana:
    image: grafana/grafana:12.3.1
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/retinue.json
    volumes:
      - ./deploy/grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/datasources:/etc/grafana/provisioning/datasources:ro
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 5s
      timeout: 3s
      start_period: 60s

volumes:
  broker:
  approvals:
  projection:
  worker:
  prometheus:
