rule_files: [../../docs/deploy/alerts.yml]
tests:
  - interval: 5m
    input_series:
      - series: tuslock_run_success{command="sweep",store="prod"}
        values: 1 0x20
      - series: tuslock_last_success_timestamp_seconds{command="sweep",store="prod"}
        values: 0x21
    alert_rule_test:
      - {eval_time: 10m, alertname: TuslockSweepFailing, exp_alerts: []}
      - eval_time: 25m
        alertname: TuslockSweepFailing
        exp_alerts:
          - exp_labels: {command: sweep, store: prod}
            exp_annotations: {summary: The sweep of prod keeps failing. Run it by hand to see why.}
      - {eval_time: 55m, alertname: TuslockSweepNotRunning, exp_alerts: []}
      - eval_time: 75m
        alertname: TuslockSweepNotRunning
        exp_alerts:
          - exp_labels: {command: sweep, store: prod}
            exp_annotations: {summary: No sweep has succeeded for an hour.}
