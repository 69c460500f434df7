rule_files: [../../docs/deploy/alerts.yml]
evaluation_interval: 5m
tests:
  - name: tusd's bucket has no sweep, and its application moves finished files
    interval: 5m
    input_series:
      - series: tuslock_run_success{command="uploads",store="prod"}
        values: 1x100
      - series: tuslock_last_success_timestamp_seconds{command="uploads",store="prod"}
        values: 0+300x100
      - series: tuslock_uploads{command="uploads",state="no-data",store="prod"}
        values: 500+3x100
      - series: tuslock_uploads{command="uploads",state="complete",store="prod"}
        values: 2x100
      - series: tuslock_upload_bytes{command="uploads",state="unfinished",store="prod"}
        values: 1000000000x100
    promql_expr_test:
      - {expr: ALERTS, eval_time: 8h, exp_samples: []}
  - name: tusd on other hosts has locks that cannot be judged, and a concatenation was cut short
    interval: 5m
    input_series:
      - series: tuslock_run_success{command="ls",store="prod"}
        values: 1x100
      - series: tuslock_last_success_timestamp_seconds{command="ls",store="prod"}
        values: 0+300x100
      - series: tuslock_artifacts{command="ls",state="unknown",store="prod"}
        values: 4x100
      - series: tuslock_uploads{command="uploads",state="unassembled",store="prod"}
        values: 1x100
      - series: tuslock_uploads{command="uploads",state="no-data",store="prod"}
        values: 0+1x100
      - series: tuslock_uploads{command="uploads",state="complete",store="prod"}
        values: 900x100
    promql_expr_test:
      - {expr: ALERTS, eval_time: 8h, exp_samples: []}
  - name: one silent client makes a ticket, and no page
    interval: 5m
    input_series:
      - series: tuslock_stalled_uploads{command="ls",store="prod"}
        values: 1x12 0
      - series: tuslock_oldest_stall_seconds{command="ls",store="prod"}
        values: 60+300x12 0
    alert_rule_test:
      - {eval_time: 35m, alertname: TuslockUploadStalled, exp_alerts: []}
      - eval_time: 45m
        alertname: TuslockUploadStalled
        exp_alerts:
          - exp_labels: {command: ls, store: prod, severity: ticket}
            exp_annotations:
              summary: A locked upload in prod has had no bytes for 30 minutes.
              runbook: runbook.md#an-upload-is-stuck
      - {eval_time: 60m, alertname: TuslockManyUploadsStalled, exp_alerts: []}
      - {eval_time: 65m, alertname: TuslockUploadStalled, exp_alerts: []}
  - name: many short stalls, and then stalls that last
    interval: 5m
    input_series:
      - series: tuslock_stalled_uploads{command="ls",store="prod"}
        values: 30x12 0
      - series: tuslock_oldest_stall_seconds{command="ls",store="prod"}
        values: 90x6 400+300x5 0
    alert_rule_test:
      - {eval_time: 30m, alertname: TuslockManyUploadsStalled, exp_alerts: []}
      - eval_time: 50m
        alertname: TuslockManyUploadsStalled
        exp_alerts:
          - exp_labels: {command: ls, store: prod, severity: page}
            exp_annotations:
              summary: 30 uploads in prod are locked, and get no bytes.
              runbook: runbook.md#many-uploads-are-stuck
      - {eval_time: 65m, alertname: TuslockManyUploadsStalled, exp_alerts: []}
  - name: a stop signal with no holder, and then with one
    interval: 5m
    input_series:
      - series: tuslock_oldest_stop_signal_seconds{command="ls",store="prod"}
        values: 600+300x12 0
      - series: tuslock_oldest_ignored_stop_signal_seconds{command="ls",store="prod"}
        values: 0x6 2700+300x5 0
    alert_rule_test:
      - {eval_time: 30m, alertname: TuslockStopSignalUnanswered, exp_alerts: []}
      - eval_time: 55m
        alertname: TuslockStopSignalUnanswered
        exp_alerts:
          - exp_labels: {command: ls, store: prod, severity: ticket}
            exp_annotations:
              summary: A server was asked to release an upload in prod, and has not.
              runbook: runbook.md#an-upload-is-stuck
      - {eval_time: 65m, alertname: TuslockStopSignalUnanswered, exp_alerts: []}
  - name: a hold that stays
    interval: 5m
    input_series:
      - series: tuslock_operator_holds{command="ls",store="prod"}
        values: 1x50 0
    alert_rule_test:
      - {eval_time: 3h, alertname: TuslockHoldForgotten, exp_alerts: []}
      - eval_time: 245m
        alertname: TuslockHoldForgotten
        exp_alerts:
          - exp_labels: {command: ls, store: prod, severity: ticket}
            exp_annotations:
              summary: For four hours an operator's hold has kept servers out of prod.
              runbook: runbook.md#a-hold-was-forgotten
      - {eval_time: 255m, alertname: TuslockHoldForgotten, exp_alerts: []}
  - name: abandoned bytes, until a prune
    interval: 5m
    input_series:
      - series: tuslock_upload_bytes{command="uploads",state="paused",store="prod"}
        values: 32212254720x80 1000
      - series: tuslock_upload_bytes{command="uploads",state="complete",store="prod"}
        values: 1000000000000x81
    alert_rule_test:
      - {eval_time: 5h, alertname: TuslockAbandonedBytes, exp_alerts: []}
      - eval_time: 390m
        alertname: TuslockAbandonedBytes
        exp_alerts:
          - exp_labels: {command: uploads, store: prod, severity: ticket}
            exp_annotations:
              summary: Unfinished uploads use 30GiB in prod.
              runbook: runbook.md#the-volume-is-full
      - {eval_time: 405m, alertname: TuslockAbandonedBytes, exp_alerts: []}
  - name: a missing part, and parts that were never joined, until their repair
    interval: 5m
    input_series:
      - series: tuslock_uploads{command="uploads",state="offset-mismatch",store="prod"}
        values: 1x8 0
      - series: tuslock_uploads{command="uploads",state="unassembled",store="prod"}
        values: 1x8 0
    alert_rule_test:
      - {eval_time: 15m, alertname: TuslockUploadUnassembled, exp_alerts: []}
      - eval_time: 35m
        alertname: TuslockUploadWouldBeCorrupt
        exp_alerts:
          - exp_labels: {command: uploads, state: offset-mismatch, store: prod, severity: ticket}
            exp_annotations:
              summary: An upload in prod will be corrupt if its client resumes it.
              runbook: runbook.md#a-file-is-missing-or-corrupt
      - eval_time: 35m
        alertname: TuslockUploadUnassembled
        exp_alerts:
          - exp_labels: {command: uploads, state: unassembled, store: prod, severity: ticket}
            exp_annotations:
              summary: The server never joined the parts of an upload in prod.
              runbook: runbook.md#a-file-is-missing-or-corrupt
      - {eval_time: 45m, alertname: TuslockUploadWouldBeCorrupt, exp_alerts: []}
      - {eval_time: 45m, alertname: TuslockUploadUnassembled, exp_alerts: []}
  - name: old cases of lost data, and then a new one
    interval: 5m
    input_series:
      - series: tuslock_uploads{command="uploads",state="no-data",store="prod"}
        values: 5x12 6x320
      - series: tuslock_uploads{command="uploads",state="complete",store="prod"}
        values: 900x333
    alert_rule_test:
      - {eval_time: 1h, alertname: TuslockUploadDataLost, exp_alerts: []}
      - eval_time: 2h
        alertname: TuslockUploadDataLost
        exp_alerts:
          - exp_labels: {command: uploads, state: no-data, store: prod, severity: ticket}
            exp_annotations:
              summary: The bytes of an upload in prod are gone.
              runbook: runbook.md#a-file-is-missing-or-corrupt
      - {eval_time: 26h, alertname: TuslockUploadDataLost, exp_alerts: []}
  - name: scans that stop, and leave their last file
    interval: 5m
    input_series:
      - series: tuslock_run_success{command="ls",store="prod"}
        values: 1x20
      - series: tuslock_last_success_timestamp_seconds{command="ls",store="prod"}
        values: 0+300x6 1800x14
    alert_rule_test:
      - {eval_time: 35m, alertname: TuslockScanFailing, exp_alerts: []}
      - eval_time: 70m
        alertname: TuslockScanFailing
        exp_alerts:
          - exp_labels: {command: ls, store: prod, severity: ticket}
            exp_annotations:
              summary: Scans fail or have stopped, so the other alerts cannot fire.
              runbook: runbook.md#a-scheduled-run-fails
  - name: a count of the uploads that fails once, and then every time
    interval: 5m
    input_series:
      - series: tuslock_run_success{command="uploads",store="prod"}
        values: 0x2 1x2 0x9 1
    alert_rule_test:
      - {eval_time: 10m, alertname: TuslockScanFailing, exp_alerts: []}
      - eval_time: 55m
        alertname: TuslockScanFailing
        exp_alerts:
          - exp_labels: {command: uploads, store: prod, severity: ticket}
            exp_annotations:
              summary: Scans fail or have stopped, so the other alerts cannot fire.
              runbook: runbook.md#a-scheduled-run-fails
      - {eval_time: 80m, alertname: TuslockScanFailing, exp_alerts: []}
  - name: no gauges at all
    interval: 5m
    alert_rule_test:
      - eval_time: 25m
        alertname: TuslockScanFailing
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: Scans fail or have stopped, so the other alerts cannot fire.
              runbook: runbook.md#a-scheduled-run-fails
  - name: a sweep that fails, and works again
    interval: 5m
    input_series:
      - series: tuslock_run_success{command="sweep",store="prod"}
        values: 1 0x5 1
    alert_rule_test:
      - {eval_time: 10m, alertname: TuslockSweepFailing, exp_alerts: []}
      - eval_time: 25m
        alertname: TuslockSweepFailing
        exp_alerts:
          - exp_labels: {command: sweep, store: prod, severity: ticket}
            exp_annotations:
              summary: The sweep of prod fails or has stopped.
              runbook: runbook.md#a-scheduled-run-fails
      - {eval_time: 35m, alertname: TuslockSweepFailing, exp_alerts: []}
  - name: a sweep that stops, and a dry run after it
    interval: 5m
    input_series:
      - series: tuslock_run_success{command="sweep-dry-run",store="prod"}
        values: 1x20
      - series: tuslock_last_success_timestamp_seconds{command="sweep",store="prod"}
        values: 0x20
    alert_rule_test:
      - {eval_time: 55m, alertname: TuslockSweepFailing, exp_alerts: []}
      - eval_time: 85m
        alertname: TuslockSweepFailing
        exp_alerts:
          - exp_labels: {command: sweep, store: prod, severity: ticket}
            exp_annotations:
              summary: The sweep of prod fails or has stopped.
              runbook: runbook.md#a-scheduled-run-fails
