# Each alert has an entry under its name in docs/runbook.md.
groups:
  - name: armstream.alerts
    rules:
      # `unless`, so that it also fires when the workers, and with them the series, are gone.
      - alert: ArmstreamNoDecisions
        expr: |
          max_over_time(job:armstream_decisions:rate5m[1d]) > 0
          unless job:armstream_decisions:rate5m > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has made no decision for 10 minutes."

      # It goes by the workers' own series, so that a lull in traffic does not fire it.
      - alert: ArmstreamNoWorker
        expr: |
          count by (job) (max_over_time(armstream_slots[1d]))
          unless count by (job) (armstream_slots)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }}: No worker is running."

      - alert: ArmstreamLagGrowing
        expr: |
          job_topic:armstream_input_lag:sum > 1000
          and deriv(job_topic:armstream_input_lag:sum[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} is falling behind on {{ $labels.topic }}."

      - alert: ArmstreamWatermarkStalled
        expr: max by (job) (armstream_watermark_age_seconds) > 120
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} is closing windows over 2 minutes late, or not at all."

      - alert: ArmstreamSourceStuck
        expr: |
          max by (job, source) (armstream_source_stuck) == 1
          or max by (job, source) (armstream_source_age_seconds) > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The source {{ $labels.source }} is not being read, so its experiments wait."

      - alert: ArmstreamContextsPaused
        expr: max by (job) (max_over_time(armstream_contexts_paused[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} is at its cap on pending decisions, so contexts wait."

      # An idle experiment's model is old, and rightly so. One with no learner has no age at all.
      - alert: ArmstreamModelStale
        expr: |
          job_experiment:armstream_decisions:rate5m > 0
          unless min by (job, experiment) (armstream_model_age_seconds) < 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.experiment }} decides, but its model is not being updated."

      - alert: ArmstreamModelUnreadable
        expr: max by (job, experiment) (armstream_model_unreadable) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.experiment }} has a stored model that a worker cannot open."

      # One alert for a server, since all its models go stale together when it loses Kafka.
      - alert: ArmstreamServerModelStale
        expr: max by (job, instance) (armstream_server_model_age_seconds) > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} decides from models that may be out of date."

      # Only where the last day's share of rewarded outcomes would have given 20 rewards, so that
      # rare rewards and quiet hours do not fire it.
      - alert: ArmstreamRewardsStopped
        expr: |
          max_over_time(job_experiment:armstream_rewarded_outcomes:rate5m[15m]) == 0
          and
            900 * avg_over_time(job_experiment:armstream_outcomes:rate5m[15m])
            * sum_over_time(job_experiment:armstream_rewarded_outcomes:rate5m[1d])
            / sum_over_time(job_experiment:armstream_outcomes:rate5m[1d])
          > 20
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.experiment }} closes windows, but none has a reward."

      # The worker judges each experiment's recent traffic, and these two repeat its words.
      - alert: ArmstreamManyUnmatchedRewards
        expr: |
          max by (job, experiment, cause, problem) (
            armstream_problem{cause=~"unmatched|late|delayed|without_decision"}
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.experiment }}: {{ $labels.problem }}. `armstream status` has an example."

      # The learner has already weighed the evidence, so this one hardly waits.
      - alert: ArmstreamChangeNoticed
        expr: |
          max by (job, experiment, cause, problem) (
            armstream_problem{cause=~"arm_fell|silent_feed"}
          )
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.experiment }}: {{ $labels.problem }}."

      - alert: ArmstreamNeedsAttention
        expr: |
          max by (job, experiment, cause, problem) (
            armstream_problem{cause!~"arm_fell|silent_feed|unmatched|late|delayed|without_decision|worse_than_holdout|guard"}
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.experiment }}: {{ $labels.problem }}. `armstream status` says more."

      # This one also counts the records that name no experiment.
      - alert: ArmstreamManyDeadLetters
        expr: |
          job_reason:armstream_dead_letters:rate5m{reason!~"unmatched|late"}
          > on (job) group_left 0.01 * (
            job:armstream_decisions:rate5m
            or 0 * sum by (job) (job_reason:armstream_dead_letters:rate5m)
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has over 1 {{ $labels.reason }} record for 100 decisions."

      # Over the last 6 hours: an outcome cost nearly as much regret as one before them; that regret
      # is over a tenth of the reward (the exploration floor alone makes it linear, but small); and
      # there were enough outcomes to tell.
      - alert: ArmstreamRegretGrowingLinearly
        expr: |
          (job_experiment:armstream_regret_or_estimate:max - job_experiment:armstream_regret_or_estimate:max offset 6h)
            / (job_experiment:armstream_arm_outcomes:sum - job_experiment:armstream_arm_outcomes:sum offset 6h)
            > 0.9 * job_experiment:armstream_regret_or_estimate:max offset 6h / job_experiment:armstream_arm_outcomes:sum offset 6h
          and job_experiment:armstream_regret_or_estimate:max - job_experiment:armstream_regret_or_estimate:max offset 6h
            > 0.1 * abs(job_experiment:armstream_arm_reward_sum:sum - job_experiment:armstream_arm_reward_sum:sum offset 6h)
          and job_experiment:armstream_arm_outcomes:sum - job_experiment:armstream_arm_outcomes:sum offset 6h > 10000
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.experiment }} has stopped improving: its regret grows linearly."

      - alert: ArmstreamGuardStopped
        expr: max by (job, experiment, metric) (armstream_guard_stopped) == 1
        labels: {severity: critical}
        annotations:
          summary: "The guard on {{ $labels.metric }} has stopped {{ $labels.experiment }}."

      - alert: ArmstreamWorseThanHoldout
        expr: max by (job, experiment) (armstream_lift_verdict) < 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.experiment }} earns less than its holdout."
