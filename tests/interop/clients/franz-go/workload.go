// The commands that load a cluster while it fails. support/workload.py describes them and their lines.

package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const tick = 20 * time.Millisecond

const readUncommitted, readCommitted int8 = 0, 1

// untilStdinEnds gives a context that ends with stdin.
func untilStdinEnds() context.Context {
	open, closed := context.WithCancel(context.Background())
	go func() {
		defer closed()
		must(io.Copy(io.Discard, os.Stdin))
	}()
	return open
}

// connectWorkload takes `retry.backoff.ms` as the pause before a retry and before new metadata.
func connectWorkload(bootstrap string, options ...kgo.Opt) *kgo.Client {
	if ms := driverSettings()["retry.backoff.ms"]; ms != "" {
		pause := must(time.ParseDuration(ms + "ms"))
		options = append(options, kgo.MetadataMinAge(pause),
			kgo.RetryBackoffFn(func(int) time.Duration { return pause }))
	}
	options = append(options, kgo.Rack(driverSettings()["client.rack"]))
	// By default, a broker that dies just as it is dialled is taken to want TLS.
	return connect(bootstrap, append(options, kgo.AlwaysRetryEOF())...)
}

func write(bootstrap, topic string, partitions int, name string, perTick int) {
	client := connectWorkload(bootstrap, kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.StopProducerOnDataLossDetected())
	defer client.Close()
	report := func(record *kgo.Record, err error) {
		if err != nil {
			fmt.Println("failed", label(record), err)
		} else {
			fmt.Println("acked", record.Partition, record.Offset, label(record))
		}
	}
	maxPadding := must(strconv.Atoi(cmp.Or(driverSettings()["max.padding.bytes"], "0")))
	for open, number := untilStdinEnds(), 0; open.Err() == nil; time.Sleep(tick) {
		for range perTick {
			value := fmt.Appendf(nil, "%s:%d %080d", name, number, number)
			value = append(value, padding(maxPadding)...)
			record := &kgo.Record{Topic: topic, Partition: int32(number % partitions), Value: value}
			client.Produce(context.Background(), record, report)
			number++
		}
	}
	check(client.Flush(context.Background()))
}

// padding cannot be compressed. Its size is spread evenly over the powers of two, up to maxBytes.
func padding(maxBytes int) []byte {
	filler := make([]byte, int(math.Pow(float64(maxBytes+1), rand.Float64()))-1)
	for index := range filler {
		filler[index] = byte(rand.Uint32())
	}
	return filler
}

func label(record *kgo.Record) string {
	before, _, _ := bytes.Cut(record.Value, []byte(" "))
	return string(before)
}

func isolationLevel() int8 {
	if driverSettings()["isolation.level"] == "read_committed" {
		return readCommitted
	}
	return readUncommitted
}

func connectReader(bootstrap, topic string, partitions int) *kgo.Client {
	starts := map[int32]kgo.Offset{}
	for partition := range int32(partitions) {
		starts[partition] = kgo.NewOffset().At(0)
	}
	return connectReaderAt(bootstrap, topic, starts)
}

// connectReaderAt keeps transactions' markers, since a log may end with one.
func connectReaderAt(bootstrap, topic string, starts map[int32]kgo.Offset) *kgo.Client {
	isolation := kgo.ReadUncommitted()
	if isolationLevel() == readCommitted {
		isolation = kgo.ReadCommitted()
	}
	return connectWorkload(bootstrap, kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchIsolationLevel(isolation), kgo.KeepControlRecords(),
		kgo.FetchMaxWait(500*time.Millisecond),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: starts}))
}

// poll prints what the next fetches hold, and returns their records.
func poll(within context.Context, client *kgo.Client) []*kgo.Record {
	var lines bytes.Buffer
	fetches := client.PollFetches(within)
	fetches.EachError(func(_ string, partition int32, err error) {
		// The client tells of a lost group session, and joins again by itself.
		var session *kgo.ErrGroupSession
		if !errors.Is(err, within.Err()) && !errors.As(err, &session) {
			fmt.Fprintln(&lines, "failed partition", partition, err)
		}
	})
	records := fetches.Records()
	for _, record := range records {
		if !record.Attrs.IsControl() {
			fmt.Fprintln(&lines, "read", record.Partition, record.Offset, label(record))
		}
	}
	must(lines.WriteTo(os.Stdout))
	return records
}

func tail(bootstrap, topic string, partitions int) {
	client := connectReader(bootstrap, topic, partitions)
	defer client.Close()
	for open := untilStdinEnds(); open.Err() == nil; {
		poll(open, client)
	}
}

// listEnds gives each partition's high watermark, or its last stable offset.
func listEnds(client *kgo.Client, topic string, partitions int, isolation int8) map[int32]int64 {
	asked := kmsg.ListOffsetsRequestTopic{Topic: topic}
	for index := range int32(partitions) {
		partition := kmsg.NewListOffsetsRequestTopicPartition()
		partition.Partition, partition.Timestamp = index, -1
		asked.Partitions = append(asked.Partitions, partition)
	}
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics, request.IsolationLevel = append(request.Topics, asked), isolation
	ends := map[int32]int64{}
	for _, listed := range must(request.RequestWith(context.Background(), client)).Topics {
		for _, partition := range listed.Partitions {
			check(kerr.ErrorForCode(partition.ErrorCode))
			ends[partition.Partition] = partition.Offset
		}
	}
	return ends
}

func audit(bootstrap, topic string, partitions int) {
	client := connectReader(bootstrap, topic, partitions)
	defer client.Close()
	ends := listEnds(client, topic, partitions, isolationLevel())
	maps.DeleteFunc(ends, func(_ int32, end int64) bool { return end == 0 })
	for len(ends) > 0 {
		for _, record := range poll(context.Background(), client) {
			if record.Offset+1 >= ends[record.Partition] {
				delete(ends, record.Partition)
			}
		}
	}
}

// commit stores one partition's offset in each round, so that a lost commit is fetched before the
// next one hides it. It never sends a lower offset than it has sent before.
func commit(bootstrap, topic string, partitions int, group string) {
	options := []kgo.Opt{kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(),
		kgo.FetchMaxWait(500 * time.Millisecond), kgo.HeartbeatInterval(500 * time.Millisecond)}
	if driverSettings()["group.protocol"] == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	}
	client := connectWorkload(bootstrap, options...)
	defer client.Close()
	furthest := make([]*kgo.Record, partitions)
	for open, round := untilStdinEnds(), 0; open.Err() == nil; round++ {
		brief, done := context.WithTimeout(open, 10*tick)
		for brief.Err() == nil {
			for _, record := range poll(brief, client) {
				if known := furthest[record.Partition]; known == nil || known.Offset < record.Offset {
					furthest[record.Partition] = record
				}
			}
		}
		done()
		record := furthest[round%partitions]
		if printOffsets(client, topic, partitions, group) != nil || record == nil {
			continue
		}
		switch err := client.CommitRecords(context.Background(), record); {
		case err == nil:
			fmt.Println("committed", record.Partition, record.Offset+1)
		case isFinal(err):
			fmt.Println("failed commit", err)
		}
	}
	check(printOffsets(client, topic, partitions, group))
}

// isFinal tells whether a broker gave an error that neither a retry nor a new join would cure.
func isFinal(err error) bool {
	var code *kerr.Error
	return errors.As(err, &code) && !code.Retriable && code != kerr.RebalanceInProgress &&
		code != kerr.UnknownMemberID && code != kerr.IllegalGeneration && code != kerr.StaleMemberEpoch
}

func printOffsets(client *kgo.Client, topic string, partitions int, group string) error {
	asked := kmsg.OffsetFetchRequestTopic{Topic: topic}
	for partition := range int32(partitions) {
		asked.Partitions = append(asked.Partitions, partition)
	}
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group, request.Topics = group, []kmsg.OffsetFetchRequestTopic{asked}
	response, err := request.RequestWith(context.Background(), client)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if err != nil {
		if isFinal(err) {
			fmt.Println("failed offset fetch", err)
		}
		return err
	}
	for _, fetched := range response.Topics {
		for _, partition := range fetched.Partitions {
			if partition.ErrorCode == 0 {
				fmt.Println("fetched", partition.Partition, partition.Offset)
			}
		}
	}
	return nil
}
