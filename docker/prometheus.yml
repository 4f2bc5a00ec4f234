global:
  scrape_interval: 15s

scrape_configs:
  # If a key guards inference, it guards /metrics too: give it as `authorization.credentials_file`.
  - job_name: jitserve
    static_configs:
      - targets: ["jitserve:8000"]
