global:
  scrape_interval: 5s

scrape_configs:
  - job_name: stoker
    # Docker's DNS gives an address for each replica of a service.
    dns_sd_configs:
      - names: [preprocessor, gpuworker, producer]
        type: A
        port: 9090
        refresh_interval: 5s
