# Every node of a cluster reports the same queues, so rules take their max, not their sum.
groups:
  - name: tiered
    rules:
      - alert: TieredJobFailing
        expr: max by (job, tiered_job_name) (tiered_job_failing) == 1
        for: 1m
        annotations:
          summary: "{{ $labels.tiered_job_name }} has failed, and not succeeded since"

      - alert: TieredQueueStuck
        expr: max by (job, tiered_job_name) (tiered_queue_age_seconds) > 15 * 60
        annotations:
          summary: "A run of {{ $labels.tiered_job_name }} has waited for {{ $value | humanizeDuration }}"

      # The one fault that the scheduler's own alerts cannot report.
      - alert: TieredSchedulerDown
        expr: absent(tiered_healthy == 1)
        for: 2m
        annotations:
          summary: No scheduler is running with a working store
