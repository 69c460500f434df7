groups:
  - name: tuslock
    rules:
      - alert: TuslockSweepFailing
        expr: tuslock_run_success{command="sweep"} == 0
        for: 15m
        annotations:
          summary: "The sweep of {{ $labels.store }} keeps failing. Run it by hand to see why."
      - alert: TuslockSweepNotRunning
        expr: >-
          time() - tuslock_last_success_timestamp_seconds{command="sweep"} > 3600
          or absent(tuslock_run_success{command="sweep"})
        for: 5m
        annotations:
          summary: "No sweep has succeeded for an hour."
      - alert: TuslockStopSignalUnanswered
        expr: tuslock_oldest_stop_signal_seconds > 120
        for: 15m
        annotations:
          summary: "Holders in {{ $labels.store }} do not answer stop signals. Try tuslock ls --stalled-for 5m."
      - alert: TuslockLocksUnknown
        expr: tuslock_artifacts{state="unknown"} > 0
        for: 30m
        annotations:
          summary: "Locks in {{ $labels.store }} cannot be judged. Try tuslock ls --state unknown."
