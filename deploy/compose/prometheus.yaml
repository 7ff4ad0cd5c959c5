global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - rules/*.yaml

scrape_configs:
  - job_name: armstream
    static_configs:
      - targets: ["worker-1:9464", "worker-2:9464"]
  - job_name: server
    static_configs:
      # The dashboards show one `job` at a time, so the server takes the workers'.
      - {targets: ["server:8080"], labels: {job: armstream}}
