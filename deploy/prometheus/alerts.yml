# One Prometheus job for each cluster. TailraceDown expects the job to be named tailrace.
groups:
  - name: tailrace-availability
    rules:
      - alert: TailraceDown
        expr: up{job="tailrace"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
          description: Read its log. If it does not start, run tailrace doctor.
      - alert: TailraceNoController
        expr: sum by (job) (tailrace_controller) < 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} has no controller"
          description: A majority of the voters must run and reach each other.
      - alert: TailracePartitionsOffline
        expr: max by (job) (tailrace_offline_partitions) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have no leader"
          description: Start the brokers that hold their replicas.
      - alert: TailraceUnderMinIsr
        expr: tailrace_under_min_isr_partitions > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions on {{ $labels.instance }} refuse acks=all"
          description: Bring their followers back.
      - alert: TailraceUnderReplicated
        expr: tailrace_under_replicated_partitions > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} partitions on {{ $labels.instance }} lack a replica"
          description: tailrace_follower_lag_records shows which follower is behind.
      - alert: TailraceIsrFlapping
        expr: increase(tailrace_isr_shrinks_total[15m]) > 10
        labels: { severity: warning }
        annotations:
          summary: Followers keep leaving the ISRs of {{ $labels.instance }}
          description: Look at the followers' disks, and at the network.
      - alert: TailraceUncleanElection
        expr: increase(tailrace_unclean_elections_total[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} elected a leader that may lack committed records"
          description: Its log names the partition.

  - name: tailrace-disks
    rules:
      - alert: TailraceDirectoryOffline
        expr: tailrace_log_dir_online == 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} is offline"
          description: Repair or mount the volume, and restart the broker.
      - alert: TailraceDiskFillsFirst
        expr: tailrace_disk_fills_first == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} will fill before retention frees enough"
          description: tailrace disk shows when, and --set tries a lower retention.
      - alert: TailraceDiskFullSoon
        expr: tailrace_disk_full_in_seconds{rate="average"} < 6 * 3600
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} is full in {{ $value | humanizeDuration }}"
          description: Lower a retention, or grow the volume. tailrace disk shows what each topic holds.
      - alert: TailraceDiskAlmostFull
        expr: tailrace_log_dir_usable_bytes / tailrace_log_dir_size_bytes < 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} has {{ $value | humanizePercentage }} free"
          description: If tailrace disk does not account for it, another process is taking the space.
      - alert: TailraceDiskHangs
        expr: tailrace_log_dir_hung == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} does not answer"
          description: Other replicas lead its partitions where they can. It comes back when the disk does.
      - alert: TailraceDataDamaged
        expr: increase(tailrace_damaged_ranges_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has found damaged records"
          description: Its log names the file and the offsets. It repairs them by itself, but check the disk.
      - alert: TailraceRepairStuck
        expr: tailrace_damaged_replicas > 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} damaged replicas"
          description: tailrace cluster health names the offsets, and what each repair waits for.
      - alert: TailraceSyncsSlow
        expr: histogram_quantile(0.99, rate(tailrace_device_sync_duration_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Syncs of {{ $labels.device }} on {{ $labels.instance }} take {{ $value | humanizeDuration }} at p99
          description: Look at the volume's limits, and at what else uses it.
      - alert: TailraceJournalSlow
        expr: histogram_quantile(0.99, rate(tailrace_journal_write_duration_seconds_bucket[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Journal writes in {{ $labels.dir }} on {{ $labels.instance }} take {{ $value | humanizeDuration }} at p99
          description: Producers wait for these. Look at the volume's limits, and at what else uses it.
      - alert: TailraceJournalFull
        expr: tailrace_journal_used_bytes / tailrace_journal_capacity_bytes > 0.9
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The journal of shard {{ $labels.shard }} in {{ $labels.dir }} on {{ $labels.instance }} stays full
          description: Logs then sync one by one, which is slower. Raise tailrace.journal.bytes, or add a disk.
      - alert: TailraceUploadsBehind
        expr: tailrace_remote_upload_lag_seconds > 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.topic }} on {{ $labels.instance }} has waited {{ $value | humanizeDuration }} for an upload"
          description: Look at tailrace_remote_errors_total, and at the copy throttle.
      - alert: TailraceRemoteVersionsKept
        expr: increase(tailrace_remote_kept_objects_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: The bucket keeps the versions of objects that {{ $labels.instance }} has deleted
          description: Grant s3:ListBucketVersions and s3:DeleteObjectVersion, or have a lifecycle rule expire them and drop this alert.
      - alert: TailraceRemoteGarbageStuck
        expr: tailrace_remote_garbage_objects > 10000
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} knows of {{ $value }} objects that await deletion"
          description: They count towards the limit at which uploads stop. The log says why they cannot be deleted.

  - name: tailrace-clients
    rules:
      - alert: TailraceProduceSlow
        expr: histogram_quantile(0.99, rate(tailrace_request_duration_seconds_bucket{request="produce"}[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Produce on {{ $labels.instance }} takes {{ $value | humanizeDuration }} at p99
          description: tailrace top shows the shards and the cold readers.
      - alert: TailraceFollowersServedSlowly
        expr: histogram_quantile(0.99, rate(tailrace_follower_fetch_service_seconds_bucket{in_sync="true"}[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} serves followers in sync in {{ $value | humanizeDuration }} at p99"
          description: Producers with acks=all wait for this. tailrace top shows the load.
      - alert: TailraceShardStalls
        expr: tailrace_shard_longest_stall_seconds > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Shard {{ $labels.shard }} of {{ $labels.instance }} stalls for {{ $value | humanizeDuration }}
          description: Look for a CPU quota, or another process on its core.
      - alert: TailraceShardSaturated
        expr: rate(tailrace_shard_busy_seconds_total[5m]) > 0.8
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Shard {{ $labels.shard }} of {{ $labels.instance }} is {{ $value | humanizePercentage }} busy
          description: Add cores or brokers, or spread the load over more partitions.
      - alert: TailraceTransactionHangs
        expr: tailrace_oldest_open_transaction_seconds > 1200
        labels: { severity: warning }
        annotations:
          summary: A transaction on {{ $labels.instance }} has been open for {{ $value | humanizeDuration }}
          description: It holds back read_committed consumers. docs/guide/transactions.md says how to end it.
      - alert: TailraceGroupFallsBehind
        expr: tailrace_group_lag_records > 100000 and deriv(tailrace_group_lag_records[15m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} is {{ $value | humanize }} records behind on {{ $labels.topic }}, and losing ground"
          description: tailrace group shows its members and its lag by partition.
      - alert: TailraceGroupLagUnknown
        expr: tailrace_group_lag_unknown_partitions > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The lag of {{ $labels.group }} on {{ $labels.topic }} is unknown"
          description: A partition has no leader, or its leader does not answer this broker. Run tailrace cluster health.

  - name: tailrace-links
    rules:
      - alert: TailraceLinkBehind
        expr: tailrace_link_lag_seconds > 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Link {{ $labels.link }} on {{ $labels.instance }} last had all of its source {{ $value | humanizeDuration }} ago
          description: tailrace link status says why. It is expected during the first copy, and during a pause.
      - alert: TailraceLinkFailing
        expr: tailrace_link_failures > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Offsets or metadata do not follow through link {{ $labels.link }} on {{ $labels.instance }}
          description: tailrace link status says why. Records may still arrive.
      - alert: TailraceLinkStopped
        expr: tailrace_link_stopped_partitions > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions of link {{ $labels.link }} on {{ $labels.instance }} have stopped"
          description: They no longer match their source. tailrace link status says why, and docs/guide/links.md what to do.
