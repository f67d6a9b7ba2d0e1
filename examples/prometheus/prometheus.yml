# Scrapes `keysarium-worker web`. Try it with: prometheus --config.file=prometheus.yml
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: keysarium
    scrape_interval: 30s
    static_configs:
      - targets: ["127.0.0.1:8765"]
    # If the server has a token:
    # authorization:
    #   credentials_file: /etc/prometheus/keysarium-token
