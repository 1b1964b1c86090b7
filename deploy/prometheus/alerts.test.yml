# promtool test rules alerts.test.yml
# Each case has a sick instance or job beside a healthy one. After half an hour, one alert fires.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{instance="bad",job="tailrace"}', values: 0+0x90 }
      - { series: 'up{instance="good",job="tailrace"}', values: 1+0x29 0 1+0x60 }
      - { series: 'up{instance="other",job="node"}', values: 0+0x90 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceDown",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_controller{job="bad",instance="a"}', values: 0+0x90 }
      - { series: 'tailrace_controller{job="bad",instance="b"}', values: 0+0x90 }
      - { series: 'tailrace_controller{job="good",instance="a"}', values: 0+0x90 }
      - { series: 'tailrace_controller{job="good",instance="b"}', values: 1+0x90 }
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceNoController",job="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_offline_partitions{job="bad",instance="a"}', values: 2+0x90 }
      - { series: 'tailrace_offline_partitions{job="bad",instance="b"}', values: 2+0x90 }
      - { series: 'tailrace_offline_partitions{job="good",instance="a"}', values: 0+0x90 }
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailracePartitionsOffline",job="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_under_min_isr_partitions{instance="bad"}', values: 1+0x90 }
      - { series: 'tailrace_under_min_isr_partitions{instance="good"}', values: 0+0x29 1 0+0x60 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceUnderMinIsr",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_under_replicated_partitions{instance="bad"}', values: 1+0x90 }
      - { series: 'tailrace_under_replicated_partitions{instance="good"}', values: 0+0x24 1+0x6 0+0x60 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceUnderReplicated",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_isr_shrinks_total{instance="bad"}', values: 0+1x90 }
      - { series: 'tailrace_isr_shrinks_total{instance="good"}', values: 0+0x24 5+0x65 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceIsrFlapping",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_unclean_elections_total{instance="bad"}', values: 0+0x9 1+0x80 }
      - { series: 'tailrace_unclean_elections_total{instance="good"}', values: 3+0x90 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceUncleanElection",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_log_dir_online{instance="bad",dir="/data"}', values: 0+0x90 }
      - { series: 'tailrace_log_dir_online{instance="good",dir="/data"}', values: 1+0x90 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceDirectoryOffline",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_disk_fills_first{instance="bad",dir="/data"}', values: 1+0x90 }
      - { series: 'tailrace_disk_fills_first{instance="good",dir="/data"}', values: 0+0x24 1+0x6 0+0x60 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceDiskFillsFirst",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_disk_full_in_seconds{instance="bad",dir="/data",rate="average"}', values: 18000+0x90 }
      - { series: 'tailrace_disk_full_in_seconds{instance="good",dir="/data",rate="average"}', values: 64800+0x90 }
      - { series: 'tailrace_disk_full_in_seconds{instance="good",dir="/data",rate="peak"}', values: 18000+0x90 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceDiskFullSoon",instance="bad"}', value: 1 }]
    alert_rule_test:
      - alertname: TailraceDiskFullSoon
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, instance: bad, dir: /data, rate: average }
            exp_annotations:
              summary: /data on bad is full in 5h 0m 0s
              description: Lower a retention, or grow the volume. tailrace disk shows what each topic holds.

  - interval: 1m
    input_series:
      - { series: 'tailrace_log_dir_usable_bytes{instance="bad",dir="/data"}', values: 4+0x90 }
      - { series: 'tailrace_log_dir_usable_bytes{instance="good",dir="/data"}', values: 6+0x90 }
      - { series: 'tailrace_log_dir_size_bytes{instance="bad",dir="/data"}', values: 100+0x90 }
      - { series: 'tailrace_log_dir_size_bytes{instance="good",dir="/data"}', values: 100+0x90 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceDiskAlmostFull",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_damaged_ranges_total{instance="bad"}', values: 0+0x9 1+0x80 }
      - { series: 'tailrace_damaged_ranges_total{instance="good"}', values: 3+0x90 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceDataDamaged",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_device_sync_duration_seconds_bucket{instance="bad",device="vda",le="0.01"}', values: 0+50x90 }
      - { series: 'tailrace_device_sync_duration_seconds_bucket{instance="bad",device="vda",le="1.0"}', values: 0+100x90 }
      - { series: 'tailrace_device_sync_duration_seconds_bucket{instance="bad",device="vda",le="+Inf"}', values: 0+100x90 }
      - { series: 'tailrace_device_sync_duration_seconds_bucket{instance="good",device="vda",le="0.01"}', values: 0+100x90 }
      - { series: 'tailrace_device_sync_duration_seconds_bucket{instance="good",device="vda",le="1.0"}', values: 0+100x90 }
      - { series: 'tailrace_device_sync_duration_seconds_bucket{instance="good",device="vda",le="+Inf"}', values: 0+100x90 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceSyncsSlow",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_journal_write_duration_seconds_bucket{instance="bad",dir="/a",le="0.01"}', values: 0+50x90 }
      - { series: 'tailrace_journal_write_duration_seconds_bucket{instance="bad",dir="/a",le="1.0"}', values: 0+100x90 }
      - { series: 'tailrace_journal_write_duration_seconds_bucket{instance="bad",dir="/a",le="+Inf"}', values: 0+100x90 }
      - { series: 'tailrace_journal_write_duration_seconds_bucket{instance="good",dir="/a",le="0.01"}', values: 0+100x90 }
      - { series: 'tailrace_journal_write_duration_seconds_bucket{instance="good",dir="/a",le="1.0"}', values: 0+100x90 }
      - { series: 'tailrace_journal_write_duration_seconds_bucket{instance="good",dir="/a",le="+Inf"}', values: 0+100x90 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceJournalSlow",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_journal_used_bytes{instance="bad",dir="/a",shard="0"}', values: 95+0x90 }
      - { series: 'tailrace_journal_capacity_bytes{instance="bad",dir="/a",shard="0"}', values: 100+0x90 }
      - { series: 'tailrace_journal_used_bytes{instance="good",dir="/a",shard="0"}', values: 75+0x90 }
      - { series: 'tailrace_journal_capacity_bytes{instance="good",dir="/a",shard="0"}', values: 100+0x90 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceJournalFull",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_remote_upload_lag_seconds{instance="bad",topic="t"}', values: 4000+0x90 }
      - { series: 'tailrace_remote_upload_lag_seconds{instance="good",topic="t"}', values: 3000+0x90 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceUploadsBehind",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_remote_kept_objects_total{instance="bad"}', values: 0+1x90 }
      - { series: 'tailrace_remote_kept_objects_total{instance="good"}', values: 5+0x90 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceRemoteVersionsKept",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_remote_garbage_objects{instance="bad"}', values: 20000+0x90 }
      - { series: 'tailrace_remote_garbage_objects{instance="good"}', values: 20000-200x90 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples: [{ labels: '{alertname="TailraceRemoteGarbageStuck",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_request_duration_seconds_bucket{instance="bad",request="produce",le="0.01"}', values: 0+50x90 }
      - { series: 'tailrace_request_duration_seconds_bucket{instance="bad",request="produce",le="1.0"}', values: 0+100x90 }
      - { series: 'tailrace_request_duration_seconds_bucket{instance="bad",request="produce",le="+Inf"}', values: 0+100x90 }
      - { series: 'tailrace_request_duration_seconds_bucket{instance="good",request="produce",le="0.01"}', values: 0+100x90 }
      - { series: 'tailrace_request_duration_seconds_bucket{instance="good",request="produce",le="1.0"}', values: 0+100x90 }
      - { series: 'tailrace_request_duration_seconds_bucket{instance="good",request="produce",le="+Inf"}', values: 0+100x90 }
      - { series: 'tailrace_request_duration_seconds_bucket{instance="good",request="consumer_fetch",le="0.01"}', values: 0+50x90 }
      - { series: 'tailrace_request_duration_seconds_bucket{instance="good",request="consumer_fetch",le="1.0"}', values: 0+100x90 }
      - { series: 'tailrace_request_duration_seconds_bucket{instance="good",request="consumer_fetch",le="+Inf"}', values: 0+100x90 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceProduceSlow",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_follower_fetch_service_seconds_bucket{instance="bad",in_sync="true",le="0.01"}', values: 0+50x90 }
      - { series: 'tailrace_follower_fetch_service_seconds_bucket{instance="bad",in_sync="true",le="1.0"}', values: 0+100x90 }
      - { series: 'tailrace_follower_fetch_service_seconds_bucket{instance="bad",in_sync="true",le="+Inf"}', values: 0+100x90 }
      - { series: 'tailrace_follower_fetch_service_seconds_bucket{instance="good",in_sync="true",le="0.01"}', values: 0+100x90 }
      - { series: 'tailrace_follower_fetch_service_seconds_bucket{instance="good",in_sync="true",le="1.0"}', values: 0+100x90 }
      - { series: 'tailrace_follower_fetch_service_seconds_bucket{instance="good",in_sync="true",le="+Inf"}', values: 0+100x90 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceFollowersServedSlowly",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_shard_longest_stall_seconds{instance="bad",shard="0"}', values: 0.3+0x90 }
      - { series: 'tailrace_shard_longest_stall_seconds{instance="good",shard="0"}', values: 0.01+0x90 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceShardStalls",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_shard_busy_seconds_total{instance="bad",shard="0"}', values: 0+54x90 }
      - { series: 'tailrace_shard_busy_seconds_total{instance="good",shard="0"}', values: 0+42x90 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceShardSaturated",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_oldest_open_transaction_seconds{instance="bad"}', values: 0+60x90 }
      - { series: 'tailrace_oldest_open_transaction_seconds{instance="good"}', values: 30+0x90 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceTransactionHangs",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_group_lag_records{instance="bad",group="g",topic="t"}', values: 200000+1000x90 }
      - { series: 'tailrace_group_lag_records{instance="good",group="g",topic="t"}', values: 900000-1000x90 }
      - { series: 'tailrace_group_lag_records{instance="good",group="small",topic="t"}', values: 0+100x90 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceGroupFallsBehind",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_group_lag_unknown_partitions{instance="bad",group="g",topic="t"}', values: 1+0x90 }
      - { series: 'tailrace_group_lag_unknown_partitions{instance="good",group="g",topic="t"}', values: 0+0x29 1 0+0x60 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceGroupLagUnknown",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_log_dir_hung{instance="bad"}', values: 1+0x90 }
      - { series: 'tailrace_log_dir_hung{instance="good"}', values: 0+0x29 1 0+0x60 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceDiskHangs",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_damaged_replicas{instance="bad"}', values: 1+0x90 }
      - { series: 'tailrace_damaged_replicas{instance="good"}', values: 0+0x29 1 0+0x60 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceRepairStuck",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_link_lag_seconds{instance="bad",link="l"}', values: 0+60x90 }
      - { series: 'tailrace_link_lag_seconds{instance="good",link="l"}', values: 0+0x27 60 120 180 0+0x60 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceLinkBehind",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_link_stopped_partitions{instance="bad",link="l"}', values: 0+0x28 1+0x60 }
      - { series: 'tailrace_link_stopped_partitions{instance="good",link="l"}', values: 0+0x90 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceLinkStopped",instance="bad"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'tailrace_link_failures{instance="bad",link="l"}', values: 1+0x90 }
      - { series: 'tailrace_link_failures{instance="good",link="l"}', values: 0+0x27 1 1 1 0+0x60 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="TailraceLinkFailing",instance="bad"}', value: 1 }]
