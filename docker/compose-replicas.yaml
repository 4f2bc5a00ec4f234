# Two replicas on PostgreSQL, behind a load balancer:
# JITSERVE_MANAGEMENT_KEY=... POSTGRES_PASSWORD=... docker compose -f docker/compose-replicas.yaml up
name: jitserve-replicas

services:
  jitserve:
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args: {EXTRAS: "[postgres]"}
    image: jitserve-replicas
    command: [serve, --example]
    deploy: {replicas: 2}
    environment:
      JITSERVE_MANAGEMENT_KEY: ${JITSERVE_MANAGEMENT_KEY:?choose a key, which adding models needs}
      JITSERVE_DATABASE_URL: postgresql://postgres@postgres/postgres
      JITSERVE_FILES_URL: file:///shared
      PGPASSWORD: &password ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes:
      - files:/shared # Each replica also gets a /data of its own.
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s # longer than --drain-seconds
    depends_on:
      postgres: {condition: service_healthy}
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment: {POSTGRES_PASSWORD: *password}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 2s
      retries: 30
    restart: unless-stopped

  balancer:
    image: haproxy:3.2
    ports:
      - 127.0.0.1:8000:8000 # inference needs no key, so it is for this machine only
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    depends_on: [jitserve]
    restart: unless-stopped

volumes:
  database:
  files:
