# Run with `promtool test rules`. Each series has one value a minute.
rule_files:
  - ../../config/alerts.yaml

tests:
  - name: An instance that cannot be scraped alerts
    interval: 1m
    input_series:
      - series: up{job="docfold",instance="a"}
        values: 0x60
      - series: up{job="docfold",instance="b"}
        values: 1x60
    alert_rule_test:
      - {alertname: DocfoldDown, eval_time: 1m, exp_alerts: []}
      - alertname: DocfoldDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: docfold, instance: a, severity: critical}
            exp_annotations:
              summary: Prometheus cannot scrape a. Check the daemon and the metrics token.

  - name: A scrape job that has lost all its targets alerts
    interval: 1m
    input_series:
      - series: up{job="docfold",instance="a"}
        values: 1x9 stale
    alert_rule_test:
      - {alertname: DocfoldAbsent, eval_time: 12m, exp_alerts: []}
      - alertname: DocfoldAbsent
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: docfold, severity: critical}
            exp_annotations:
              summary: Prometheus knows no docfold instance. Check the scrape job.

  - name: A stuck restore alerts, and one that advances does not
    interval: 1m
    input_series:
      - series: docfold_ready{job="docfold",instance="a"}
        values: 0x60
      - series: docfold_ready{job="docfold",instance="b"}
        values: 0x60
      - series: docfold_restore_remaining_offsets{job="docfold",instance="a"}
        values: 500x60
      - series: docfold_restore_remaining_offsets{job="docfold",instance="b"}
        values: 9000-100x60
    alert_rule_test:
      - {alertname: DocfoldNotReady, eval_time: 5m, exp_alerts: []}
      - alertname: DocfoldNotReady
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: docfold, instance: a, severity: critical}
            exp_annotations:
              summary: a is not ready. Its /readyz gives the reason.

  - name: A disk with no room for a compaction alerts
    interval: 1m
    input_series:
      - series: docfold_disk_free_bytes{job="docfold",instance="a"}
        values: 4000000000x60
      - series: docfold_disk_free_bytes{job="docfold",instance="b"}
        values: 4000000000x60
      - series: docfold_disk_used_bytes{job="docfold",instance="a"}
        values: 9000000000x60
      - series: docfold_disk_used_bytes{job="docfold",instance="b"}
        values: 1000000000x60
    alert_rule_test:
      - {alertname: DocfoldDiskLow, eval_time: 5m, exp_alerts: []}
      - alertname: DocfoldDiskLow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: docfold, instance: a, severity: warning}
            exp_annotations:
              summary: a may soon lack disk space for new data or a compaction.

  - name: Slow commits alert, and an idle instance does not
    interval: 1m
    input_series:
      - series: docfold_commit_duration_seconds_sum{job="docfold",instance="a"}
        values: 0+20x60
      - series: docfold_commit_duration_seconds_sum{job="docfold",instance="b"}
        values: 0x60
      - series: docfold_commit_duration_seconds_count{job="docfold",instance="a"}
        values: 0+10x60
      - series: docfold_commit_duration_seconds_count{job="docfold",instance="b"}
        values: 0x60
    alert_rule_test:
      - {alertname: DocfoldSlowCommits, eval_time: 5m, exp_alerts: []}
      - alertname: DocfoldSlowCommits
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: docfold, instance: a, severity: warning}
            exp_annotations:
              summary: Commits take over a second on a. Check its disk and the brokers.

  - name: A lag that stays alerts, and one that falls does not
    interval: 1m
    input_series:
      - series: docfold_consumer_lag{job="docfold",instance="a",topic="updates",partition="0"}
        values: 20000x60
      - series: docfold_consumer_lag{job="calm",instance="c",topic="updates",partition="0"}
        values: 900000-1000x60
    alert_rule_test:
      - {alertname: DocfoldLagNotFalling, eval_time: 20m, exp_alerts: []}
      - alertname: DocfoldLagNotFalling
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: docfold, topic: updates, severity: warning}
            exp_annotations:
              summary: docfold is not catching up with the topic updates.

  - name: A standby that stays behind alerts
    interval: 1m
    input_series:
      - series: docfold_standby_lag{job="docfold",instance="a",partition="0"}
        values: 200000x60
      - series: docfold_standby_lag{job="docfold",instance="b",partition="0"}
        values: 50x60
    alert_rule_test:
      - {alertname: DocfoldStandbyBehind, eval_time: 20m, exp_alerts: []}
      - alertname: DocfoldStandbyBehind
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: docfold, instance: a, severity: warning}
            exp_annotations:
              summary: The standby a is behind, so a takeover would be slow.

  - name: A rejected update alerts, and a restart does not
    interval: 1m
    input_series:
      - series: docfold_updates_total{job="docfold",instance="a",outcome="rejected"}
        values: 0x9 1x50
      - series: docfold_updates_total{job="calm",instance="c",outcome="rejected"}
        values: 7x9 0x50
    alert_rule_test:
      - {alertname: DocfoldUpdatesRejected, eval_time: 5m, exp_alerts: []}
      - alertname: DocfoldUpdatesRejected
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: docfold, severity: warning}
            exp_annotations:
              summary: Updates were rejected. /v1/rejects gives the reasons.

  - name: A newly erased text alerts
    interval: 1m
    input_series:
      - series: docfold_erased_texts_total{job="docfold",instance="a"}
        values: 0x9 1x50
      - series: docfold_erased_texts_total{job="calm",instance="c"}
        values: 7x60
    alert_rule_test:
      - {alertname: DocfoldTextsErased, eval_time: 5m, exp_alerts: []}
      - alertname: DocfoldTextsErased
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: docfold, severity: warning}
            exp_annotations:
              summary: Blank texts have emptied pages. Check the settings field and missing-text.

  - name: A nearly full queue alerts once, however many nodes share it
    interval: 1m
    input_series:
      - series: docfold_queue_jobs{job="docfold",instance="a",queue="embed",status="queued"}
        values: 90x60
      - series: docfold_queue_jobs{job="docfold",instance="b",queue="embed",status="queued"}
        values: 90x60
      - series: docfold_queue_jobs{job="docfold",instance="a",queue="calm",status="queued"}
        values: 10x60
      - series: docfold_queue_max_queued_jobs{job="docfold",instance="a",queue="embed"}
        values: 100x60
      - series: docfold_queue_max_queued_jobs{job="docfold",instance="b",queue="embed"}
        values: 100x60
      - series: docfold_queue_max_queued_jobs{job="docfold",instance="a",queue="calm"}
        values: 100x60
    alert_rule_test:
      - {alertname: DocfoldQueueNearlyFull, eval_time: 2m, exp_alerts: []}
      - alertname: DocfoldQueueNearlyFull
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: docfold, queue: embed, severity: critical}
            exp_annotations:
              summary: The queue embed is nearly full. With change jobs, a full queue falls behind the documents.

  - name: A job that has waited for an hour alerts
    interval: 1m
    input_series:
      - series: docfold_queue_oldest_queued_job_age_seconds{job="docfold",instance="a",queue="embed"}
        values: 3000+60x60
      - series: docfold_queue_oldest_queued_job_age_seconds{job="docfold",instance="b",queue="embed"}
        values: 3000+60x60
      - series: docfold_queue_oldest_queued_job_age_seconds{job="docfold",instance="a",queue="calm"}
        values: 5x60
    alert_rule_test:
      - {alertname: DocfoldJobsWaiting, eval_time: 15m, exp_alerts: []}
      - alertname: DocfoldJobsWaiting
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: docfold, queue: embed, severity: warning}
            exp_annotations:
              summary: A job has been in the queue embed for over an hour.

  - name: Failed jobs alert, unless they are retried soon
    interval: 1m
    input_series:
      - series: docfold_queue_unretried_failed_jobs{job="docfold",instance="a",queue="embed"}
        values: 2x60
      - series: docfold_queue_unretried_failed_jobs{job="docfold",instance="b",queue="embed"}
        values: 2x60
      - series: docfold_queue_unretried_failed_jobs{job="docfold",instance="a",queue="calm"}
        values: 2x5 0x54
    alert_rule_test:
      - {alertname: DocfoldJobsFailed, eval_time: 10m, exp_alerts: []}
      - alertname: DocfoldJobsFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: docfold, queue: embed, severity: warning}
            exp_annotations:
              summary: The queue embed has failed jobs. Retry them or delete them.

  - name: An unavailable processor alerts despite one good moment
    interval: 1m
    input_series:
      - series: docfold_queue_processor_unavailable{job="docfold",instance="a",queue="embed"}
        values: 1x7 0 1x50
      - series: docfold_queue_processor_unavailable{job="docfold",instance="b",queue="embed"}
        values: 1x7 0 1x50
      - series: docfold_queue_processor_unavailable{job="docfold",instance="a",queue="calm"}
        values: 0x7 1 0x50
    alert_rule_test:
      - {alertname: DocfoldProcessorUnavailable, eval_time: 3m, exp_alerts: []}
      - alertname: DocfoldProcessorUnavailable
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: docfold, queue: embed, severity: critical}
            exp_annotations:
              summary: The processor of the queue embed is unavailable.

  - name: Workers that stay stuck alert
    interval: 1m
    input_series:
      - series: docfold_queue_stuck{job="docfold",instance="a",queue="embed"}
        values: 1x60
    alert_rule_test:
      - {alertname: DocfoldQueueStuck, eval_time: 5m, exp_alerts: []}
      - alertname: DocfoldQueueStuck
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: docfold, queue: embed, severity: warning}
            exp_annotations:
              summary: No job of the queue embed ends, and its workers are all busy. /v1/stats names the jobs.

  - name: A page that healing does not mend alerts
    interval: 1m
    input_series:
      - series: docfold_queue_oldest_failed_page_age_seconds{job="docfold",instance="a",queue="embed"}
        values: 0+60x90
    alert_rule_test:
      - {alertname: DocfoldPagesFailed, eval_time: 50m, exp_alerts: []}
      - alertname: DocfoldPagesFailed
        eval_time: 70m
        exp_alerts:
          - exp_labels: {job: docfold, queue: embed, severity: warning}
            exp_annotations:
              summary: Pages have been out of step in the queue embed for an hour. `docfold doc list --out-of-step` shows them.

  - name: A long pause alerts
    interval: 1m
    input_series:
      - series: docfold_queue_paused{job="docfold",instance="a",queue="embed"}
        values: 1x70
      - series: docfold_queue_paused{job="docfold",instance="b",queue="embed"}
        values: 1x70
      - series: docfold_queue_paused{job="docfold",instance="a",queue="calm"}
        values: 0x70
    alert_rule_test:
      - {alertname: DocfoldQueuePaused, eval_time: 50m, exp_alerts: []}
      - alertname: DocfoldQueuePaused
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: docfold, queue: embed, severity: warning}
            exp_annotations:
              summary: The queue embed has been paused for an hour.

  - name: A backlog of results alerts
    interval: 1m
    input_series:
      - series: docfold_unsent_results{job="docfold",instance="a"}
        values: 5000x60
      - series: docfold_unsent_results{job="calm",instance="c"}
        values: 3x60
    alert_rule_test:
      - {alertname: DocfoldResultsUnsent, eval_time: 10m, exp_alerts: []}
      - alertname: DocfoldResultsUnsent
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: docfold, severity: warning}
            exp_annotations:
              summary: Results are not reaching the result topic. Check the brokers and the ACLs.
