# The secrets come from the environment or from .env; see docs/deployment.md.
name: propense

x-redis-url: &redis-url redis://:${REDIS_PASSWORD:?see docs/deployment.md}@redis:6379

x-propense: &propense
  build: .
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # The default of 10 s could cut a drain short.
  stop_grace_period: 30s
  depends_on:
    redis:
      condition: service_healthy

services:
  service:
    <<: *propense
    command: [serve]
    environment:
      PROPENSE_HOST: 0.0.0.0
      PROPENSE_PORT: "8000"
      PROPENSE_WORKERS: ${PROPENSE_WORKERS:-1}
      PROPENSE_REDIS_URL: *redis-url
      PROPENSE_ADMIN_KEYS: ${PROPENSE_ADMIN_KEYS:?see docs/deployment.md}
      PROPENSE_DECIDE_KEYS: ${PROPENSE_DECIDE_KEYS:?see docs/deployment.md}
      PROPENSE_RETAIN_DAYS: ${PROPENSE_RETAIN_DAYS:-}
      PROPENSE_PSEUDONYM_SECRET: ${PROPENSE_PSEUDONYM_SECRET:-}
      PROPENSE_OLD_PSEUDONYM_SECRETS: ${PROPENSE_OLD_PSEUDONYM_SECRETS:-}
      PROPENSE_FORGET_SECRET: ${PROPENSE_FORGET_SECRET:-}
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import http.client as h; c = h.HTTPConnection('127.0.0.1:8000'); c.request('GET', '/readyz'); assert c.getresponse().status == 200
      interval: 10s
      timeout: 5s
      start_period: 30s

  archiver:
    <<: *propense
    command: [archive]
    environment:
      PROPENSE_REDIS_URL: *redis-url
      PROPENSE_LOGS: /var/lib/propense/logs
      PROPENSE_ARCHIVE_INTERVAL: ${PROPENSE_ARCHIVE_INTERVAL:-30}
      PROPENSE_RETAIN_DAYS: ${PROPENSE_RETAIN_DAYS:-}
      PROPENSE_PSEUDONYM_SECRET: ${PROPENSE_PSEUDONYM_SECRET:-}
      PROPENSE_OLD_PSEUDONYM_SECRETS: ${PROPENSE_OLD_PSEUDONYM_SECRETS:-}
      PROPENSE_FORGET_SECRET: ${PROPENSE_FORGET_SECRET:-}
    volumes: ["logs:/var/lib/propense"]

  redis:
    image: redis:7.4-alpine
    restart: unless-stopped
    command:
      - redis-server
      - --bind
      - 0.0.0.0
      - --port
      - "6379"
      - --dir
      - /data
      - --requirepass
      - ${REDIS_PASSWORD:?see docs/deployment.md}
      # A write is on disk before it is acknowledged.
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      # When full, refuse writes rather than drop decisions or be killed.
      - --maxmemory
      - ${REDIS_MAXMEMORY:-1gb}
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?see docs/deployment.md}
    volumes: ["redis:/data"]
    stop_grace_period: 30s
    healthcheck:
      # redis-cli exits with 0 even while the server is still loading.
      test: [CMD-SHELL, redis-cli -p 6379 ping | grep -q PONG]
      interval: 2s
      start_period: 5m

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    restart: unless-stopped
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [monitoring]
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?see docs/deployment.md}
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

volumes:
  logs:
  redis:
  prometheus:
  grafana:
