# The gauges come from `tuslock serve`, or from the three jobs in the crontab.
# Put the address of your copy of the docs in front of each runbook link.
groups:
  - name: tuslock
    rules:
      # One client that has gone silent is no reason to wake somebody, so only this rule pages.
      - alert: TuslockManyUploadsStalled
        expr: tuslock_stalled_uploads >= 10 and tuslock_oldest_stall_seconds > 300
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "{{ $value }} uploads in {{ $labels.store }} are locked, and get no bytes."
          runbook: runbook.md#many-uploads-are-stuck
      - alert: TuslockUploadStalled
        expr: tuslock_oldest_stall_seconds > 1800
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "A locked upload in {{ $labels.store }} has had no bytes for 30 minutes."
          runbook: runbook.md#an-upload-is-stuck
      - alert: TuslockStopSignalUnanswered
        expr: tuslock_oldest_ignored_stop_signal_seconds > 120
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "A server was asked to release an upload in {{ $labels.store }}, and has not."
          runbook: runbook.md#an-upload-is-stuck
      - alert: TuslockHoldForgotten
        expr: tuslock_operator_holds > 0
        for: 4h
        labels: {severity: ticket}
        annotations:
          summary: "For four hours an operator's hold has kept servers out of {{ $labels.store }}."
          runbook: runbook.md#a-hold-was-forgotten

      # Set the limit, here 20 GiB, to about a fifth of your volume.
      # "unknown" is included, because that is the state of an upload with the lock of a dead tusd
      # on another host.
      - alert: TuslockAbandonedBytes
        expr: sum without (state) (tuslock_upload_bytes{state=~"paused|unfinished|unknown"}) > 20 * 2^30
        for: 6h
        labels: {severity: ticket}
        annotations:
          summary: "Unfinished uploads use {{ $value | humanize1024 }}B in {{ $labels.store }}."
          runbook: runbook.md#the-volume-is-full

      # The next three failures are silent: the client reports success. "unless tuslock_artifacts"
      # keeps a rule to the stores whose locks are in memory, such as the buckets of tusd and Node.
      - alert: TuslockUploadWouldBeCorrupt
        expr: tuslock_uploads{state="offset-mismatch"} > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "An upload in {{ $labels.store }} will be corrupt if its client resumes it."
          runbook: runbook.md#a-file-is-missing-or-corrupt
      - alert: TuslockUploadUnassembled
        expr: tuslock_uploads{state="unassembled"} > 0 unless on (store) tuslock_artifacts
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "The server never joined the parts of an upload in {{ $labels.store }}."
          runbook: runbook.md#a-file-is-missing-or-corrupt
      # A finished file that the application has moved is also "no-data". So this rule counts only
      # the new cases of the last day, and only in a store where most finished files stay.
      - alert: TuslockUploadDataLost
        expr: >-
          tuslock_uploads{state="no-data"} > min_over_time(tuslock_uploads{state="no-data"}[1d])
          and ignoring (state)
          tuslock_uploads{state="no-data"} < ignoring (state) tuslock_uploads{state="complete"}
          unless on (store) tuslock_artifacts
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "The bytes of an upload in {{ $labels.store }} are gone."
          runbook: runbook.md#a-file-is-missing-or-corrupt

      - alert: TuslockScanFailing
        expr: >-
          tuslock_run_success{command=~"ls|uploads"} == 0
          or time() - tuslock_last_success_timestamp_seconds{command="ls"} > 600
          or time() - tuslock_last_success_timestamp_seconds{command="uploads"} > 3600
          or absent(tuslock_run_success{command=~"ls|uploads"})
        for: 20m
        labels: {severity: ticket}
        annotations:
          summary: "Scans fail or have stopped, so the other alerts cannot fire."
          runbook: runbook.md#a-scheduled-run-fails
      # A missing sweep is no alert: some stores have nothing to sweep, and a CronJob has no gauges.
      - alert: TuslockSweepFailing
        expr: >-
          tuslock_run_success{command="sweep"} == 0
          or time() - tuslock_last_success_timestamp_seconds{command="sweep"} > 3600
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "The sweep of {{ $labels.store }} fails or has stopped."
          runbook: runbook.md#a-scheduled-run-fails
