# docs/deployment.md leads through this. Secrets live in .env beside it, which git ignores.
x-pipeline: &pipeline
  image: positions-pipeline
  # Only `code` builds it, since builds that write one tag at once collide.
  pull_policy: never
  restart: unless-stopped
  init: true
  env_file: .env
  environment:
    DAGSTER_POSTGRES_URL: postgresql+psycopg2://positions:${POSTGRES_PASSWORD:?set it in .env}@postgres/positions
    POSITIONS_FACTS: postgresql+psycopg2://positions:${POSTGRES_PASSWORD}@postgres/positions
    POSITIONS_BROKER: redis://redis:6379/0
    POSITIONS_STORE: ${POSITIONS_STORE:-/data/store}
    POSITIONS_CODE_HOST: code
    DAGSTER_CODE_SERVER_PORT: 4000
    # Inside Compose's network only: the one port that is published is on loopback.
    DAGSTER_CODE_SERVER_HOST: 0.0.0.0
    DAGSTER_WEBSERVER_HOST: 0.0.0.0
  volumes:
    - ./config:/config:ro
    - store:/data
  depends_on:
    postgres:
      condition: service_healthy
    redis:
      condition: service_started

services:
  postgres:
    image: postgres:16
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: positions
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, positions]
      interval: 5s
      retries: 12

  redis:
    image: redis:7
    user: redis
    restart: unless-stopped

  # Runs and sensors execute here. The webserver and the daemon reach it by the same address, so
  # the UI's Terminate finds a run whichever of them started it.
  code:
    <<: *pipeline
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [dagster, code-server, start, --module-name, positions_pipeline.definitions]

  webserver:
    <<: *pipeline
    command: [dagster-webserver, --workspace, workspace.yaml]
    ports:
      - 127.0.0.1:3000:3000

  daemon:
    <<: *pipeline
    command: [dagster-daemon, run, --workspace, workspace.yaml]

  worker:
    <<: *pipeline
    # Celery is started directly, so that it gets the signal to stop and finishes its stages first.
    command: [python, -m, celery, --app, dagster_celery.app, worker, --loglevel, INFO]
    stop_grace_period: 10m

  watchdog:
    <<: *pipeline
    command: [sh, -c, "while true; do positions watchdog; sleep 300; done"]

volumes:
  postgres:
  store:
