# Alert rules for Prometheus. They expect the scrape job to be named "docfold".
#
# Nodes that share PostgreSQL all report the same queues, so the rules take a queue's maximum and not its sum.
groups:
  - name: docfold
    rules:
      - alert: DocfoldDown
        expr: up{job="docfold"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Prometheus cannot scrape {{ $labels.instance }}. Check the daemon and the metrics token."

      - alert: DocfoldAbsent
        expr: absent(up{job="docfold"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Prometheus knows no docfold instance. Check the scrape job."

      - alert: DocfoldNotReady
        expr: docfold_ready == 0 unless delta(docfold_restore_remaining_offsets[5m]) < 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} is not ready. Its /readyz gives the reason."

      - alert: DocfoldDiskLow
        expr: docfold_disk_free_bytes < 1024 ^ 3 or docfold_disk_free_bytes < docfold_disk_used_bytes / 2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} may soon lack disk space for new data or a compaction."

      - alert: DocfoldSlowCommits
        expr: rate(docfold_commit_duration_seconds_sum[5m]) / rate(docfold_commit_duration_seconds_count[5m]) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Commits take over a second on {{ $labels.instance }}. Check its disk and the brokers."

      - alert: DocfoldLagNotFalling
        expr: |-
          sum by (job, topic) (docfold_consumer_lag) > 10000
          and sum by (job, topic) (docfold_consumer_lag) >= sum by (job, topic) (docfold_consumer_lag offset 10m)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "docfold is not catching up with the topic {{ $labels.topic }}."

      - alert: DocfoldStandbyBehind
        expr: sum by (job, instance) (docfold_standby_lag) > 100000
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "The standby {{ $labels.instance }} is behind, so a takeover would be slow."

      - alert: DocfoldUpdatesRejected
        expr: sum by (job) (increase(docfold_updates_total{outcome="rejected"}[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Updates were rejected. /v1/rejects gives the reasons."

      - alert: DocfoldTextsErased
        expr: sum by (job) (increase(docfold_erased_texts_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Blank texts have emptied pages. Check the settings field and missing-text."

      - alert: DocfoldQueueNearlyFull
        expr: max by (job, queue) (docfold_queue_jobs{status="queued"} / ignoring (status) docfold_queue_max_queued_jobs) > 0.8
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The queue {{ $labels.queue }} is nearly full. With change jobs, a full queue falls behind the documents."

      - alert: DocfoldJobsWaiting
        expr: max by (job, queue) (docfold_queue_oldest_queued_job_age_seconds) > 3600
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "A job has been in the queue {{ $labels.queue }} for over an hour."

      - alert: DocfoldJobsFailed
        expr: max by (job, queue) (docfold_queue_unretried_failed_jobs) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The queue {{ $labels.queue }} has failed jobs. Retry them or delete them."

      - alert: DocfoldProcessorUnavailable
        expr: max by (job, queue) (avg_over_time(docfold_queue_processor_unavailable[5m])) > 0.5
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The processor of the queue {{ $labels.queue }} is unavailable."

      - alert: DocfoldQueueStuck
        expr: max by (job, queue) (docfold_queue_stuck) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "No job of the queue {{ $labels.queue }} ends, and its workers are all busy. /v1/stats names the jobs."

      - alert: DocfoldPagesFailed
        expr: max by (job, queue) (docfold_queue_oldest_failed_page_age_seconds) > 3600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Pages have been out of step in the queue {{ $labels.queue }} for an hour. `docfold doc list --out-of-step` shows them."

      - alert: DocfoldQueuePaused
        expr: max by (job, queue) (docfold_queue_paused) == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "The queue {{ $labels.queue }} has been paused for an hour."

      - alert: DocfoldResultsUnsent
        expr: max by (job) (docfold_unsent_results) > 1000
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Results are not reaching the result topic. Check the brokers and the ACLs."
