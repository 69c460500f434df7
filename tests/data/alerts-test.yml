rule_files: [../../docs/deploy/alerts.yml]
tests:
  - name: a sweep that fails
    interval: 5m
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
          - exp_labels: {command: sweep, store: prod, severity: ticket}
            exp_annotations:
              summary: The sweep of prod keeps failing.
              runbook: runbook.md#a-scheduled-run-fails
      - {eval_time: 55m, alertname: TuslockSweepNotRunning, exp_alerts: []}
      - eval_time: 75m
        alertname: TuslockSweepNotRunning
        exp_alerts:
          - exp_labels: {command: sweep, store: prod, severity: ticket}
            exp_annotations:
              summary: No sweep has succeeded for an hour.
              runbook: runbook.md#a-scheduled-run-fails
  - name: a dry run between two sweeps
    interval: 5m
    input_series:
      - series: tuslock_run_success{command="sweep-dry-run",store="prod"}
        values: 1x5
      - series: tuslock_last_success_timestamp_seconds{command="sweep",store="prod"}
        values: 0x5
    alert_rule_test:
      - {eval_time: 20m, alertname: TuslockSweepNotRunning, exp_alerts: []}
  - name: short stalls, and then one that lasts
    interval: 5m
    input_series:
      - series: tuslock_stalled_uploads{command="ls",store="prod"}
        values: 3x12
      - series: tuslock_oldest_stall_seconds{command="ls",store="prod"}
        values: 90x6 400+300x5
    alert_rule_test:
      - {eval_time: 30m, alertname: TuslockUploadsStalled, exp_alerts: []}
      - eval_time: 50m
        alertname: TuslockUploadsStalled
        exp_alerts:
          - exp_labels: {command: ls, store: prod, severity: page}
            exp_annotations:
              summary: Uploads in prod are locked, and get no bytes.
              runbook: runbook.md#many-uploads-are-stuck
  - name: a stop signal with no holder, and then with one
    interval: 5m
    input_series:
      - series: tuslock_oldest_stop_signal_seconds{command="ls",store="prod"}
        values: 600+300x12
      - series: tuslock_oldest_ignored_stop_signal_seconds{command="ls",store="prod"}
        values: 0x6 2700+300x5
    alert_rule_test:
      - {eval_time: 30m, alertname: TuslockStopSignalUnanswered, exp_alerts: []}
      - eval_time: 55m
        alertname: TuslockStopSignalUnanswered
        exp_alerts:
          - exp_labels: {command: ls, store: prod, severity: page}
            exp_annotations:
              summary: A holder in prod does not answer its stop signal.
              runbook: runbook.md#an-upload-is-stuck
  - name: a hold and an unknown lock that stay
    interval: 5m
    input_series:
      - series: tuslock_operator_holds{command="ls",store="prod"}
        values: 1x60
      - series: tuslock_artifacts{command="ls",state="unknown",store="prod"}
        values: 1x60
    alert_rule_test:
      - {eval_time: 3h, alertname: TuslockHoldForgotten, exp_alerts: []}
      - eval_time: 245m
        alertname: TuslockHoldForgotten
        exp_alerts:
          - exp_labels: {command: ls, store: prod, severity: ticket}
            exp_annotations:
              summary: For four hours an operator's hold has kept servers out of prod.
              runbook: runbook.md#a-hold-was-forgotten
      - {eval_time: 25m, alertname: TuslockLocksUnknown, exp_alerts: []}
      - eval_time: 35m
        alertname: TuslockLocksUnknown
        exp_alerts:
          - exp_labels: {command: ls, state: unknown, store: prod, severity: ticket}
            exp_annotations:
              summary: Locks in prod cannot be judged. Try tuslock ls --state unknown.
              runbook: runbook.md#an-upload-is-stuck
  - name: scans that stop, and leave their last file
    interval: 5m
    input_series:
      - series: tuslock_run_success{command="ls",store="prod"}
        values: 1x20
      - series: tuslock_last_success_timestamp_seconds{command="ls",store="prod"}
        values: 0+300x6 1800x14
    alert_rule_test:
      - {eval_time: 35m, alertname: TuslockScanFailing, exp_alerts: []}
      - eval_time: 60m
        alertname: TuslockScanFailing
        exp_alerts:
          - exp_labels: {command: ls, store: prod, severity: ticket}
            exp_annotations:
              summary: Scans fail or have stopped, so no stall can be seen.
              runbook: runbook.md#a-scheduled-run-fails
