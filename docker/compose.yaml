# JITSERVE_MANAGEMENT_KEY=... docker compose -f docker/compose.yaml up
name: jitserve

services:
  jitserve:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    image: jitserve
    command: [serve, --example]
    environment:
      JITSERVE_MANAGEMENT_KEY: ${JITSERVE_MANAGEMENT_KEY:?choose a key, which adding models needs}
      JITSERVE_ALLOWED_HOSTS: jitserve # beside localhost; Prometheus calls it this
    ports:
      - 127.0.0.1:8000:8000 # inference needs no key, so it is for this machine only
    volumes:
      - data:/data
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s # longer than --drain-seconds
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - metrics:/prometheus
    depends_on:
      jitserve:
        condition: service_healthy
    restart: unless-stopped

volumes:
  data:
  metrics:
