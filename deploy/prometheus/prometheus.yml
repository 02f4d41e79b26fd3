# For `trimtab up` on the host that Prometheus runs on. swarm.yml is for a cluster.
global:
  scrape_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: trimtab
    static_configs:
      - targets: ["127.0.0.1:7380"]
