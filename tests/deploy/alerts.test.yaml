# For `promtool test rules`. Each alert has a case that fires it and a near miss that does not.
rule_files:
  - ../../deploy/helm/armstream/rules/recording.yaml
  - ../../deploy/helm/armstream/rules/alerts.yaml
evaluation_interval: 1m

tests:
  - name: no decisions, whether the workers idle or are gone; not for a busy or an unused deployment
    interval: 1m
    input_series:
      - {series: 'armstream_decisions_total{job="idle", experiment="e"}', values: 0+60x10 600x110}
      - {series: 'armstream_decisions_total{job="gone", experiment="e"}', values: 0+60x10 stale}
      - {series: 'armstream_decisions_total{job="busy", experiment="e"}', values: 0+60x120}
      - {series: 'armstream_decisions_total{job="busy", experiment="f"}', values: 0+60x10 600x110}
      - {series: 'armstream_decisions_total{job="unused", experiment="e"}', values: 0x120}
    alert_rule_test:
      - {alertname: ArmstreamNoDecisions, eval_time: 17m, exp_alerts: []}
      - alertname: ArmstreamNoDecisions
        eval_time: 2h
        exp_alerts:
          - exp_labels: {job: idle, severity: critical}
            exp_annotations: {summary: idle has made no decision for 10 minutes.}
          - exp_labels: {job: gone, severity: critical}
            exp_annotations: {summary: gone has made no decision for 10 minutes.}

  - name: lag that grows; not a backlog that drains, nor a small one
    interval: 1m
    input_series:
      - {series: 'armstream_input_lag{job="j", slot="0", topic="contexts"}', values: 0+300x30}
      - {series: 'armstream_input_lag{job="j", slot="0", topic="rewards"}', values: 90000-300x30}
      - {series: 'armstream_input_lag{job="j", slot="0", topic="relay"}', values: 0+10x30}
    alert_rule_test:
      - alertname: ArmstreamLagGrowing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: j, topic: contexts, severity: warning}
            exp_annotations: {summary: j is falling behind on contexts.}

  - name: a watermark that stalls in one slot; not one that catches up
    interval: 1m
    input_series:
      - {series: 'armstream_watermark_age_seconds{job="j", slot="0"}', values: 2x20}
      - {series: 'armstream_watermark_age_seconds{job="j", slot="1"}', values: 2+60x20}
      - {series: 'armstream_watermark_age_seconds{job="k", slot="0"}', values: 2x5 62+60x4 2x10}
    alert_rule_test:
      - alertname: ArmstreamWatermarkStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: j, severity: critical}
            exp_annotations: {summary: "j is closing windows over 2 minutes late, or not at all."}

  - name: a slot that keeps hitting its cap; not one that touched it once
    interval: 1m
    input_series:
      - {series: 'armstream_contexts_paused{job="j", slot="0"}', values: 1 0 1 0 1 0 1 0 1}
      - {series: 'armstream_contexts_paused{job="k", slot="0"}', values: 0 0 0 0 0 0 1 0 0}
    alert_rule_test:
      - alertname: ArmstreamContextsPaused
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: j, severity: critical}
            exp_annotations: {summary: "j is at its cap on pending decisions, so contexts wait."}

  - name: an old or missing model under traffic; not a fresh one, nor an idle one
    interval: 1m
    input_series:
      - {series: 'armstream_decisions_total{job="j", experiment="old"}', values: 0+60x30}
      - {series: 'armstream_model_age_seconds{job="j", experiment="old"}', values: 0+60x30}
      - {series: 'armstream_decisions_total{job="j", experiment="missing"}', values: 0+60x30}
      - {series: 'armstream_decisions_total{job="j", experiment="fresh"}', values: 0+60x30}
      - {series: 'armstream_model_age_seconds{job="j", experiment="fresh"}', values: 1x30}
      - {series: 'armstream_decisions_total{job="j", experiment="idle"}', values: 0+60x5 300x25}
      - {series: 'armstream_model_age_seconds{job="j", experiment="idle"}', values: 0x5 60+60x25}
    alert_rule_test:
      - alertname: ArmstreamModelStale
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: j, experiment: old, severity: warning}
            exp_annotations: {summary: "old decides, but its model is not being updated."}
          - exp_labels: {job: j, experiment: missing, severity: warning}
            exp_annotations: {summary: "missing decides, but its model is not being updated."}

  - name: rewards that stop; not rare ones, nor those that stop with the traffic
    interval: 1m
    input_series:
      - {series: 'armstream_outcomes_total{job="j", experiment="cut", status="defaulted"}', values: 0+900x120}
      - {series: 'armstream_outcomes_total{job="j", experiment="cut", status="rewarded"}', values: 0+100x60 6000x60}
      - {series: 'armstream_outcomes_total{job="j", experiment="fine", status="defaulted"}', values: 0+900x120}
      - {series: 'armstream_outcomes_total{job="j", experiment="fine", status="rewarded"}', values: 0+100x120}
      - {series: 'armstream_outcomes_total{job="j", experiment="rare", status="defaulted"}', values: 0+900x120}
      - {series: 'armstream_outcomes_total{job="j", experiment="rare", status="rewarded"}', values: 0x30 1x90}
      - {series: 'armstream_outcomes_total{job="j", experiment="night", status="defaulted"}', values: 0+900x60 54000x60}
      - {series: 'armstream_outcomes_total{job="j", experiment="night", status="rewarded"}', values: 0+100x60 6000x60}
    alert_rule_test:
      - alertname: ArmstreamRewardsStopped
        eval_time: 90m
        exp_alerts:
          - exp_labels: {job: j, experiment: cut, severity: critical}
            exp_annotations: {summary: "cut closes windows, but none has a reward."}

  - name: many dead letters, even when nothing else gets through; not a few
    interval: 1m
    input_series:
      - {series: 'armstream_decisions_total{job="many", experiment="e"}', values: 0+1000x30}
      - {series: 'armstream_dead_letters_total{job="many", reason="unmatched"}', values: 0+3x30}
      - {series: 'armstream_dead_letters_total{job="many", reason="late"}', values: 0+3x30}
      - {series: 'armstream_dead_letters_total{job="many", reason="malformed"}', values: 0+11x30}
      - {series: 'armstream_decisions_total{job="few", experiment="e"}', values: 0+1000x30}
      - {series: 'armstream_dead_letters_total{job="few", reason="unmatched"}', values: 0+4x30}
      - {series: 'armstream_dead_letters_total{job="few", reason="malformed"}', values: 0+9x30}
      - {series: 'armstream_dead_letters_total{job="all", reason="unmatched"}', values: 0+1x30}
      - {series: 'armstream_dead_letters_total{job="all", reason="unknown_experiment"}', values: 0+1x30}
    alert_rule_test:
      - alertname: ArmstreamManyDeadLetters
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: many, reason: malformed, severity: warning}
            exp_annotations: {summary: many has over 1 malformed record for 100 decisions.}
          - exp_labels: {job: all, reason: unknown_experiment, severity: warning}
            exp_annotations: {summary: all has over 1 unknown_experiment record for 100 decisions.}

  - name: linear regret, true or estimated; not regret that slows, that of the floor, or of few outcomes
    interval: 1m
    input_series:
      - {series: 'armstream_regret{job="j", experiment="stuck", kind="pseudo"}', values: 0+40x720}
      - {series: 'armstream_regret_estimate{job="j", experiment="stuck"}', values: 0x720}
      - {series: 'armstream_arm_outcomes{job="j", experiment="stuck", arm="a"}', values: 0+200x720}
      - {series: 'armstream_arm_reward_sum{job="j", experiment="stuck", arm="a"}', values: 0+100x720}
      - {series: 'armstream_regret_estimate{job="j", experiment="real"}', values: 0+40x720}
      - {series: 'armstream_arm_outcomes{job="j", experiment="real", arm="a"}', values: 0+200x720}
      - {series: 'armstream_arm_reward_sum{job="j", experiment="real", arm="a"}', values: 0+100x720}
      - {series: 'armstream_regret_estimate{job="j", experiment="slows"}', values: 0+40x360 14420+20x359}
      - {series: 'armstream_arm_outcomes{job="j", experiment="slows", arm="a"}', values: 0+200x720}
      - {series: 'armstream_arm_reward_sum{job="j", experiment="slows", arm="a"}', values: 0+100x720}
      - {series: 'armstream_regret_estimate{job="j", experiment="floor"}', values: 0+0.4x720}
      - {series: 'armstream_arm_outcomes{job="j", experiment="floor", arm="a"}', values: 0+200x720}
      - {series: 'armstream_arm_reward_sum{job="j", experiment="floor", arm="a"}', values: 0+100x720}
      - {series: 'armstream_regret_estimate{job="j", experiment="few"}', values: 0+0.4x720}
      - {series: 'armstream_arm_outcomes{job="j", experiment="few", arm="a"}', values: 0+2x720}
      - {series: 'armstream_arm_reward_sum{job="j", experiment="few", arm="a"}', values: 0+1x720}
    alert_rule_test:
      - {alertname: ArmstreamRegretGrowingLinearly, eval_time: 5h, exp_alerts: []}
      - alertname: ArmstreamRegretGrowingLinearly
        eval_time: 12h
        exp_alerts:
          - exp_labels: {job: j, experiment: stuck, severity: warning}
            exp_annotations: {summary: "stuck has stopped improving: its regret grows linearly."}
          - exp_labels: {job: j, experiment: real, severity: warning}
            exp_annotations: {summary: "real has stopped improving: its regret grows linearly."}

  - name: a guard that has stopped its experiment, at once; not one that only watches
    interval: 1m
    input_series:
      - {series: 'armstream_guard_stopped{job="j", experiment="e", metric="refund"}', values: 0x2 1x2}
      - {series: 'armstream_guard_stopped{job="j", experiment="e", metric="reward"}', values: 0x5}
    alert_rule_test:
      - alertname: ArmstreamGuardStopped
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: j, experiment: e, metric: refund, severity: critical}
            exp_annotations: {summary: The guard on refund has stopped e.}

  - name: a sure loss; not one that is only probable, or in doubt
    interval: 1m
    input_series:
      - {series: 'armstream_lift_verdict{job="j", experiment="worse"}', values: -1+0x20}
      - {series: 'armstream_lift{job="j", experiment="unsure"}', values: -0.05+0x20}
      - {series: 'armstream_lift_upper{job="j", experiment="unsure"}', values: -0.01+0x20}
      - {series: 'armstream_lift_verdict{job="j", experiment="unsure"}', values: 0x20}
    alert_rule_test:
      - alertname: ArmstreamWorseThanHoldout
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: j, experiment: worse, severity: warning}
            exp_annotations: {summary: worse earns less than its holdout.}

  - name: nothing doubles while two workers export the same slot
    interval: 1m
    input_series:
      - {series: 'armstream_regret{job="j", instance="old", experiment="e", kind="pseudo"}', values: "100"}
      - {series: 'armstream_regret{job="j", instance="new", experiment="e", kind="pseudo"}', values: "110"}
      - {series: 'armstream_arm_outcomes{job="j", instance="old", experiment="e", arm="a"}', values: "30"}
      - {series: 'armstream_arm_outcomes{job="j", instance="new", experiment="e", arm="a"}', values: "31"}
      - {series: 'armstream_arm_outcomes{job="j", instance="new", experiment="e", arm="b"}', values: "9"}
      - {series: 'armstream_input_lag{job="j", instance="old", slot="0", topic="relay"}', values: "7"}
      - {series: 'armstream_input_lag{job="j", instance="new", slot="0", topic="relay"}', values: "7"}
    promql_expr_test:
      - {expr: "sum(job_experiment:armstream_regret_or_estimate:max)", exp_samples: [{value: 110}]}
      - {expr: "sum(job_experiment:armstream_arm_outcomes:sum)", exp_samples: [{value: 40}]}
      - {expr: "sum(job_topic:armstream_input_lag:sum)", exp_samples: [{value: 7}]}

  - name: a model that one worker cannot open; not one that was soon reset
    interval: 1m
    input_series:
      - {series: 'armstream_model_unreadable{job="j", instance="a", experiment="e"}', values: 1x10}
      - {series: 'armstream_model_unreadable{job="j", instance="b", experiment="e"}', values: 0x10}
      - {series: 'armstream_model_unreadable{job="j", instance="a", experiment="f"}', values: 0x3 1 0x5}
    alert_rule_test:
      - alertname: ArmstreamModelUnreadable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: j, experiment: e, severity: critical}
            exp_annotations: {summary: e has a stored model that a worker cannot open.}

  - name: a server that has lost Kafka, once for all its experiments; not one that found it again
    interval: 1m
    input_series:
      - {series: 'armstream_server_model_age_seconds{job="j", instance="a", experiment="e"}', values: 1+60x10}
      - {series: 'armstream_server_model_age_seconds{job="j", instance="a", experiment="f"}', values: 1+60x10}
      - {series: 'armstream_server_model_age_seconds{job="j", instance="b", experiment="e"}', values: 1x3 61 121 1x4}
    alert_rule_test:
      - alertname: ArmstreamServerModelStale
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: j, instance: a, severity: warning}
            exp_annotations: {summary: a decides from models that may be out of date.}

  - name: a source that one worker cannot read, and one far behind; not a short outage
    interval: 1m
    input_series:
      - {series: 'armstream_source_stuck{job="j", instance="a", source="orders"}', values: 1x10}
      - {series: 'armstream_source_stuck{job="j", instance="b", source="orders"}', values: 0x10}
      - {series: 'armstream_source_age_seconds{job="j", instance="a", source="orders"}', values: 1+60x10}
      - {series: 'armstream_source_age_seconds{job="j", instance="a", source="slow"}', values: 400x10}
      - {series: 'armstream_source_stuck{job="j", instance="a", source="carts"}', values: 0x3 1x3 0x2}
      - {series: 'armstream_source_age_seconds{job="j", instance="a", source="carts"}', values: 290x10}
    alert_rule_test:
      - alertname: ArmstreamSourceStuck
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: j, source: orders, severity: critical}
            exp_annotations: {summary: "The source orders is not being read, so its experiments wait."}
          - exp_labels: {job: j, source: slow, severity: critical}
            exp_annotations: {summary: "The source slow is not being read, so its experiments wait."}

  - name: problems that last, in the worker's words and once across a handover; not one that ended
    interval: 1m
    input_series:
      - {series: 'armstream_problem{job="j", instance="a", experiment="e", cause="unmatched", problem="Rewards match no decision"}', values: 1x10 stale}
      - {series: 'armstream_problem{job="j", instance="b", experiment="e", cause="unmatched", problem="Rewards match no decision"}', values: _x9 1x20}
      - {series: 'armstream_problem{job="j", experiment="e", cause="source_stopped", problem="The source orders has stopped"}', values: 1x30}
      - {series: 'armstream_problem{job="j", experiment="e", cause="worse_than_holdout", problem="It earns less than the baseline"}', values: 1x30}
      - {series: 'armstream_problem{job="j", experiment="mended", cause="late", problem="Rewards come after their window"}', values: 1x18 stale}
      - {series: 'armstream_problem{job="j", experiment="brief", cause="malformed", problem="Contexts cannot be read"}', values: _x15 1x10}
    alert_rule_test:
      - alertname: ArmstreamManyUnmatchedRewards
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: j, experiment: e, cause: unmatched, problem: Rewards match no decision, severity: warning}
            exp_annotations: {summary: "e: Rewards match no decision. `armstream status` has an example."}
      - alertname: ArmstreamNeedsAttention
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: j, experiment: e, cause: source_stopped, problem: The source orders has stopped, severity: warning}
            exp_annotations: {summary: "e: The source orders has stopped. `armstream status` says more."}

  - name: a change that was noticed, in words, soon and once
    interval: 1m
    input_series:
      - {series: 'armstream_problem{job="j", experiment="e", cause="arm_fell", problem="adyen fell from 97% to 0 at 14:02 UTC"}', values: 1x30}
    alert_rule_test:
      - alertname: ArmstreamChangeNoticed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: j, experiment: e, cause: arm_fell, problem: "adyen fell from 97% to 0 at 14:02 UTC", severity: warning}
            exp_annotations: {summary: "e: adyen fell from 97% to 0 at 14:02 UTC."}
      - {alertname: ArmstreamNeedsAttention, eval_time: 20m, exp_alerts: []}

  - name: no worker; not workers with no traffic, nor one that is replaced
    interval: 1m
    input_series:
      - {series: 'armstream_slots{job="gone", instance="a", state="working"}', values: 4x5 stale}
      - {series: 'armstream_slots{job="idle", instance="a", state="working"}', values: 4x15}
      - {series: 'armstream_slots{job="replaced", instance="a", state="working"}', values: 4x5 stale}
      - {series: 'armstream_slots{job="replaced", instance="b", state="working"}', values: _x7 4x8}
    alert_rule_test:
      - alertname: ArmstreamNoWorker
        eval_time: 9m
        exp_alerts:
          - exp_labels: {job: gone, severity: critical}
            exp_annotations: {summary: "gone: No worker is running."}
