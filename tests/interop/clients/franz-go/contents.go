// The commands that fill a cluster and list all that it holds. support/contents.py describes them.

package main

import (
	"bufio"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

const earliest, latest int64 = -2, -1

func churn(bootstrap, topic string, keys int) {
	var clients []*kgo.Client
	for _, codec := range slices.Sorted(maps.Keys(codecs)) {
		client := connectWorkload(bootstrap, kgo.ProducerBatchCompression(codecs[codec]),
			kgo.UnknownTopicRetries(-1))
		defer client.Close()
		clients = append(clients, client)
	}
	deletes := driverSettings()["tombstones"] == "true"
	for open, round := untilStdinEnds(), 0; open.Err() == nil; round++ {
		for range 10 {
			record := &kgo.Record{Topic: topic, Key: fmt.Append(nil, "key", rand.N(keys))}
			record.Headers = []kgo.RecordHeader{{Key: "round", Value: fmt.Append(nil, round)}, {Key: "null"}}
			if !deletes || rand.N(8) > 0 {
				record.Value = fmt.Appendf(nil, "word%d word%d", rand.N(keys), rand.N(keys))
			}
			clients[round%len(clients)].Produce(context.Background(), record,
				func(_ *kgo.Record, err error) { check(err) })
		}
		time.Sleep(5 * tick)
	}
	for _, client := range clients {
		check(client.Flush(context.Background()))
	}
}

// awaitOffsets lists an offset in each partition, once all of them have leaders.
func awaitOffsets(client *kgo.Client, topic string, partitions int, timestamp int64) []int64 {
	asked := kmsg.ListOffsetsRequestTopic{Topic: topic}
	for index := range int32(partitions) {
		partition := kmsg.NewListOffsetsRequestTopicPartition()
		partition.Partition, partition.Timestamp = index, timestamp
		asked.Partitions = append(asked.Partitions, partition)
	}
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics, request.IsolationLevel = append(request.Topics, asked), isolationLevel()
	offsets := make([]int64, partitions)
	check(retry(func() error {
		response, err := request.RequestWith(context.Background(), client)
		if err != nil {
			return err
		}
		for _, listed := range response.Topics {
			for _, partition := range listed.Partitions {
				if err := kerr.ErrorForCode(partition.ErrorCode); err != nil {
					return err
				}
				offsets[partition.Partition] = partition.Offset
			}
		}
		return nil
	}))
	return offsets
}

func awaitRanges(bootstrap, topic string, partitions int) (starts, ends []int64) {
	client := connectWorkload(bootstrap)
	defer client.Close()
	return awaitOffsets(client, topic, partitions, earliest), awaitOffsets(client, topic, partitions, latest)
}

func printRanges(bootstrap, topic string, partitions int) {
	starts, ends := awaitRanges(bootstrap, topic, partitions)
	for index := range partitions {
		fmt.Println(starts[index], ends[index])
	}
}

func dump(bootstrap, topic string, partitions int) {
	starts, ends := awaitRanges(bootstrap, topic, partitions)
	unread := map[int32]kgo.Offset{}
	for index := range int32(partitions) {
		if starts[index] < ends[index] {
			unread[index] = kgo.NewOffset().At(starts[index])
		}
	}
	if len(unread) == 0 {
		return
	}
	client := connectReaderAt(bootstrap, topic, maps.Clone(unread))
	defer client.Close()
	out := bufio.NewWriter(os.Stdout)
	for len(unread) > 0 {
		fetches := client.PollFetches(context.Background())
		check(fetches.Err())
		for _, record := range fetches.Records() {
			fmt.Fprintln(out, describeRecord(record)...)
			if record.Offset+1 >= ends[record.Partition] {
				delete(unread, record.Partition)
			}
		}
	}
	check(out.Flush())
}

func describeRecord(record *kgo.Record) []any {
	kind := "plain"
	switch {
	case record.Attrs.IsControl() && record.Key[3] == 0:
		kind = "abort"
	case record.Attrs.IsControl():
		kind = "commit"
	case record.Attrs.IsTransactional():
		kind = "transactional"
	}
	fields := []any{record.Partition, record.Offset, kind, encode(record.Key), encode(record.Value),
		record.Timestamp.UnixMilli(), record.Attrs.TimestampType(), record.Attrs.CompressionType()}
	for _, header := range record.Headers {
		fields = append(fields, encode([]byte(header.Key)), encode(header.Value))
	}
	return fields
}

func trim(bootstrap, topic string, partitions int, before int64) {
	client := connectWorkload(bootstrap)
	defer client.Close()
	asked := kmsg.DeleteRecordsRequestTopic{Topic: topic}
	for index := range int32(partitions) {
		asked.Partitions = append(asked.Partitions, kmsg.DeleteRecordsRequestTopicPartition{Partition: index, Offset: before})
	}
	request := kmsg.NewPtrDeleteRecordsRequest()
	request.Topics = append(request.Topics, asked)
	for _, trimmed := range must(request.RequestWith(context.Background(), client)).Topics {
		for _, partition := range trimmed.Partitions {
			check(kerr.ErrorForCode(partition.ErrorCode))
		}
	}
}

func printAllOffsets(bootstrap string) {
	// Later versions name topics by their ids.
	client := connectWorkload(bootstrap, kgo.MaxVersions(kversion.V2_8_0()))
	defer client.Close()
	var lines string
	check(retry(func() error {
		lines = ""
		listed, err := kmsg.NewPtrListGroupsRequest().RequestWith(context.Background(), client)
		if err != nil {
			return err
		}
		for _, group := range listed.Groups {
			request := kmsg.NewPtrOffsetFetchRequest()
			request.Group = group.Group
			fetched, err := request.RequestWith(context.Background(), client)
			if err == nil {
				err = kerr.ErrorForCode(fetched.ErrorCode)
			}
			if err != nil {
				return err
			}
			for _, topic := range fetched.Topics {
				for _, partition := range topic.Partitions {
					lines += fmt.Sprintln(group.Group, topic.Topic, partition.Partition, partition.Offset)
				}
			}
		}
		return kerr.ErrorForCode(listed.ErrorCode)
	}))
	fmt.Print(lines)
}
