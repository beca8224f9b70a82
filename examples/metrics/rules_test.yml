# promtool test rules rules_test.yml
rule_files:
  - rules.yml

tests:
  - name: two nodes give one alert for a failing job, until it recovers
    interval: 1m
    input_series:
      - series: tiered_job_failing{job="tiered", instance="a", tiered_job_name="invoices"}
        values: 0 1 1 1 0
      - series: tiered_job_failing{job="tiered", instance="b", tiered_job_name="invoices"}
        values: 0 1 1 1 0
    alert_rule_test:
      - {eval_time: 1m, alertname: TieredJobFailing}
      - eval_time: 3m
        alertname: TieredJobFailing
        exp_alerts:
          - exp_labels: {job: tiered, tiered_job_name: invoices}
            exp_annotations: {summary: "invoices has failed, and not succeeded since"}
      - {eval_time: 4m, alertname: TieredJobFailing}

  - name: a queue is stuck after a quarter of an hour
    interval: 1m
    input_series:
      - series: tiered_queue_age_seconds{job="tiered", instance="a", tiered_job_name="orders"}
        values: 0+60x20
    alert_rule_test:
      - {eval_time: 15m, alertname: TieredQueueStuck}
      - eval_time: 16m
        alertname: TieredQueueStuck
        exp_alerts:
          - exp_labels: {job: tiered, tiered_job_name: orders}
            exp_annotations: {summary: A run of orders has waited for 16m 0s}

  - name: the scheduler is down when the last healthy node goes
    interval: 1m
    input_series:
      - series: tiered_healthy{job="tiered", instance="a"}
        values: 0x10
      - series: tiered_healthy{job="tiered", instance="b"}
        values: 1x4 stale
    alert_rule_test:
      - {eval_time: 4m, alertname: TieredSchedulerDown}
      - eval_time: 8m
        alertname: TieredSchedulerDown
        exp_alerts:
          - exp_annotations: {summary: No scheduler is running with a working store}
