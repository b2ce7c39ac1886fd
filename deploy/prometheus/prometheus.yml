global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # A name resolves to every replica, so `docker compose up --scale worker=3` needs no change here.
  - job_name: retinue
    dns_sd_configs:
      - names: [compiler, scheduler, approvals, projection, worker, console]
        type: A
        port: 9100
    relabel_configs:
      - source_labels: [__meta_dns_name]
        target_label: service
