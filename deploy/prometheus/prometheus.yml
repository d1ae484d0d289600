global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The alerts go by this name.
  - job_name: streamrec
    # A file that holds read_key. Leave this out for a worker without keys.
    authorization:
      credentials_file: streamrec.key
    static_configs:
      - targets: ["localhost:8377"]
    # On Kubernetes, in place of static_configs:
    # dns_sd_configs:
    #   - {names: [streamrec-workers.default.svc.cluster.local], type: A, port: 8377}
