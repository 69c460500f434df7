# The stalls, the holds and the scans come from `tuslock ls --metrics-file` or `tuslock serve`.
# Put the address of your copy of the docs in front of each runbook link.
groups:
  - name: tuslock
    rules:
      - alert: TuslockUploadsStalled
        expr: tuslock_stalled_uploads > 0 and tuslock_oldest_stall_seconds > 300
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "Uploads in {{ $labels.store }} are locked, and get no bytes."
          runbook: runbook.md#many-uploads-are-stuck
      - alert: TuslockStopSignalUnanswered
        expr: tuslock_oldest_ignored_stop_signal_seconds > 120
        for: 15m
        labels: {severity: page}
        annotations:
          summary: "A holder in {{ $labels.store }} does not answer its stop signal."
          runbook: runbook.md#an-upload-is-stuck
      - alert: TuslockHoldForgotten
        expr: tuslock_operator_holds > 0
        for: 4h
        labels: {severity: ticket}
        annotations:
          summary: "For four hours an operator's hold has kept servers out of {{ $labels.store }}."
          runbook: runbook.md#a-hold-was-forgotten
      - alert: TuslockLocksUnknown
        expr: tuslock_artifacts{state="unknown"} > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "Locks in {{ $labels.store }} cannot be judged. Try tuslock ls --state unknown."
          runbook: runbook.md#an-upload-is-stuck
      - alert: TuslockScanFailing
        expr: >-
          time() - tuslock_last_success_timestamp_seconds{command="ls"} > 600
          or tuslock_run_success{command="ls"} == 0
          or absent(tuslock_run_success{command="ls"})
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Scans fail or have stopped, so no stall can be seen."
          runbook: runbook.md#a-scheduled-run-fails
      - alert: TuslockSweepFailing
        expr: tuslock_run_success{command="sweep"} == 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "The sweep of {{ $labels.store }} keeps failing."
          runbook: runbook.md#a-scheduled-run-fails
      - alert: TuslockSweepNotRunning
        expr: >-
          time() - tuslock_last_success_timestamp_seconds{command="sweep"} > 3600
          or absent(tuslock_run_success{command="sweep"})
          unless on () tuslock_last_success_timestamp_seconds{command="sweep"}
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "No sweep has succeeded for an hour."
          runbook: runbook.md#a-scheduled-run-fails
