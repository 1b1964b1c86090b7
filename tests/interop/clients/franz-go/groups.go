// The commands that stand beside a group's members: one keeps their topic busy, one reports on them.

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

func quickRetries() kgo.Opt {
	return kgo.RetryBackoffFn(func(int) time.Duration { return 200 * time.Millisecond })
}

func feed(bootstrap, topic string, partitions, next int) {
	// kafkajs cannot read snappy, which is the default.
	client := connect(bootstrap, quickRetries(), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.MetadataMinAge(200*time.Millisecond),
		kgo.AlwaysRetryEOF(), kgo.UnknownTopicRetries(-1), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	defer client.Close()
	open := untilStdinEnds()
	for {
		for partition := range int32(partitions) {
			record := &kgo.Record{Topic: topic, Partition: partition, Value: []byte(strconv.Itoa(next))}
			client.Produce(context.Background(), record, func(_ *kgo.Record, err error) { check(err) })
		}
		next++
		time.Sleep(100 * time.Millisecond)
		if open.Err() != nil {
			break
		}
	}
	check(client.Flush(context.Background()))
	fmt.Println(next)
}

func describeGroup(bootstrap, name string) {
	client := connect(bootstrap, quickRetries())
	defer client.Close()

	describe := kmsg.NewPtrDescribeGroupsRequest()
	describe.Groups = []string{name}
	group := must(describe.RequestWith(context.Background(), client)).Groups[0]
	if group.ErrorCode != kerr.GroupIDNotFound.Code {
		check(kerr.ErrorForCode(group.ErrorCode))
	}

	summary := map[string]any{
		"type": "classic", "state": group.State, "protocol": group.Protocol, "members": len(group.Members),
	}
	if group.State == "Dead" {
		describeConsumerGroup(client, name, summary)
	}

	fetch := kmsg.NewPtrOffsetFetchRequest()
	fetch.Group = name
	fetched := must(fetch.RequestWith(context.Background(), client))
	check(kerr.ErrorForCode(fetched.ErrorCode))
	offsets := []int64{}
	for _, topic := range fetched.Topics {
		for _, partition := range topic.Partitions {
			offsets = append(offsets, partition.Offset)
		}
	}
	summary["offsets"] = offsets
	check(json.NewEncoder(os.Stdout).Encode(summary))
}

// describeConsumerGroup leaves the summary alone if there is no such group, or the broker is too old.
func describeConsumerGroup(client *kgo.Client, name string, summary map[string]any) {
	describe := kmsg.NewPtrConsumerGroupDescribeRequest()
	describe.Groups = []string{name}
	versions := must(kmsg.NewPtrApiVersionsRequest().RequestWith(context.Background(), client))
	if !kversion.FromApiVersionsResponse(versions).HasKey(describe.Key()) {
		return
	}
	group := must(describe.RequestWith(context.Background(), client)).Groups[0]
	if group.ErrorCode == kerr.GroupIDNotFound.Code {
		return
	}
	check(kerr.ErrorForCode(group.ErrorCode))
	summary["type"], summary["state"] = "consumer", group.State
	summary["protocol"], summary["members"] = group.AssignorName, len(group.Members)
}
