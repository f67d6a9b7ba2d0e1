# The daemon and the page over one project. docs/deploy.md has the settings and the limits.
#
#   KEYSARIUM_PROJECT=~/shop KEYSARIUM_UID=$(id -u) KEYSARIUM_GID=$(id -g) docker compose up

name: keysarium-worker

x-project: &project
  type: bind
  source: ${KEYSARIUM_PROJECT:-./examples/project}
  target: /project
  bind:
    create_host_path: false  # a mistyped path is an error, and not a new folder of root's

x-environment: &environment
  REDIS_URL: redis://redis:6379/0

x-probe: &probe
  interval: 30s
  timeout: 10s
  retries: 2
  start_period: 30s

# All three kinds get the same settings, since the page runs a worker itself while the daemon is down.
x-worker: &worker
  build: .
  user: ${KEYSARIUM_UID:-1000}:${KEYSARIUM_GID:-1000}
  init: true
  restart: unless-stopped
  stop_grace_period: 30s  # keep it above the longest stop_grace in worker.toml
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: *environment
  env_file:
    - path: ${KEYSARIUM_ENV_FILE:-secrets.env}
      required: false
  volumes: [*project]

services:
  daemon:
    <<: *worker
    # No job can outlive its container, so each is asked to stop before it would be killed.
    command: [keysarium-worker, serve, --stop-workers]
    healthcheck:
      <<: *probe
      test: [CMD, python, -P, -c, "from keysarium_worker.client import Client; raise SystemExit(not Client().daemon_running())"]

  web:
    <<: *worker
    # Other containers can reach the page too, so it never runs without a token.
    command:
      - sh
      - -ec
      - |
        if [ -z "$$KEYSARIUM_WEB_TOKEN" ]; then
          KEYSARIUM_WEB_TOKEN=$$(python -P -c 'import secrets; print(secrets.token_hex(16))')
          export KEYSARIUM_WEB_TOKEN
          echo "KEYSARIUM_WEB_TOKEN is not set. Until the next start, sign in with $$KEYSARIUM_WEB_TOKEN"
        fi
        exec keysarium-worker web --host 0.0.0.0 --port 8765
    environment:
      <<: *environment
      KEYSARIUM_WEB_TOKEN: ${KEYSARIUM_WEB_TOKEN:-}
    ports: ["127.0.0.1:${KEYSARIUM_WEB_PORT:-8765}:8765"]
    healthcheck:
      <<: *probe
      test:
        - CMD
        - python
        - -P
        - -c
        - |
          from http.client import HTTPConnection
          page = HTTPConnection("127.0.0.1", 8765, timeout=5)
          page.request("GET", "/healthz")
          raise SystemExit(page.getresponse().status != 200)

  # It has no password, so it is never published.
  redis:
    profiles: [cluster]
    image: redis:7-alpine
    command: [redis-server, --appendonly, "yes"]
    user: redis
    init: true
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    volumes: ["redis:/data"]
    healthcheck:
      <<: *probe
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]

  node:
    <<: *worker
    profiles: [cluster]
    command: [keysarium-worker, node]
    scale: ${KEYSARIUM_NODES:-2}
    depends_on:
      redis:
        condition: service_healthy
    healthcheck:
      <<: *probe
      test: [CMD, python, -P, -c, "import os, redis; redis.from_url(os.environ['REDIS_URL'], socket_timeout=5).ping()"]

volumes:
  redis:
