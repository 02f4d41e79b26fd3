# For a Prometheus on a Swarm manager. Start agents with --listen 0.0.0.0:7381 and
# coordinators with --listen 0.0.0.0:7380, and copy read.token beside this file.
global:
  scrape_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: trimtab-agent
    authorization:
      credentials_file: read.token
    dockerswarm_sd_configs:
      - {host: "unix:///var/run/docker.sock", role: nodes, port: 7381}
    relabel_configs:
      # Swarm may give a manager's own address as 0.0.0.0.
      - {source_labels: [__meta_dockerswarm_node_manager_address], regex: "(.+):\\d+", replacement: "$1:7381", target_label: __address__}
      - {source_labels: [__meta_dockerswarm_node_hostname], target_label: instance}

  - job_name: trimtab-coordinator
    authorization:
      credentials_file: read.token
    dockerswarm_sd_configs:
      - {host: "unix:///var/run/docker.sock", role: nodes, port: 7380}
    relabel_configs:
      - {source_labels: [__meta_dockerswarm_node_manager_address], regex: "(.+):\\d+", replacement: "$1:7380", target_label: __address__}
      - {source_labels: [__meta_dockerswarm_node_role], regex: manager, action: keep}
      - {source_labels: [__meta_dockerswarm_node_hostname], target_label: instance}
