// The client of link_speed.py, which describes its commands.
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	valueBytes = 1000
	// batchBytes is the Java producer's default.
	batchBytes = 16 << 10
	pollEvery  = 100 * time.Millisecond
	sendEvery  = 2 * time.Millisecond
	// leadIn is the start of a stream, in which its clients connect. It is not printed.
	leadIn = time.Second
)

type topic struct {
	bootstrap  string
	name       string
	partitions int
}

func main() {
	if len(os.Args) < 5 {
		check(errors.New("usage: speed COMMAND BOOTSTRAP TOPIC PARTITIONS [ARGUMENT]..."))
	}
	command, rest := os.Args[1], os.Args[5:]
	subject := topic{bootstrap: os.Args[2], name: os.Args[3], partitions: number(os.Args[4])}
	switch {
	case command == "fill" && len(rest) == 1:
		subject.fill(number(rest[0]))
	case command == "await" && len(rest) == 1:
		fmt.Println(total(subject.await(number(rest[0]))))
	case command == "digest" && len(rest) == 1:
		subject.digest(number(rest[0]))
	case command == "expire":
		subject.expire()
	case command == "stream" && len(rest) == 3:
		subject.stream(rest[0], number(rest[1]), number(rest[2]))
	default:
		check(fmt.Errorf("cannot run %q with %q", command, rest))
	}
}

func (t topic) connect(options ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(append(options, kgo.SeedBrokers(t.bootstrap))...))
}

func (t topic) producer(options ...kgo.Opt) *kgo.Client {
	return t.connect(append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(batchBytes))...)
}

func (t topic) consumer(starts []int64) *kgo.Client {
	offsets := map[int32]kgo.Offset{}
	for partition, start := range starts {
		offsets[int32(partition)] = kgo.NewOffset().At(start)
	}
	return t.connect(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{t.name: offsets}))
}

// record has a value that is random after its index.
func (t topic) record(index int, random *rand.ChaCha8) *kgo.Record {
	value := make([]byte, valueBytes)
	must(random.Read(value))
	binary.BigEndian.PutUint64(value, uint64(index))
	return &kgo.Record{Topic: t.name, Partition: int32(index % t.partitions), Value: value}
}

func read(consumer *kgo.Client, count int, each func(*kgo.Record)) {
	for count > 0 {
		fetches := consumer.PollFetches(context.Background())
		check(fetches.Err())
		fetches.EachRecord(each)
		count -= fetches.NumRecords()
	}
}

// checksums has the CRC of each partition's values, in their order.
type checksums []uint32

func (all checksums) add(record *kgo.Record) {
	all[record.Partition] = crc32.Update(all[record.Partition], crc32.IEEETable, record.Value)
}

func (t topic) fill(count int) {
	producer := t.producer()
	defer producer.Close()
	random := rand.NewChaCha8([32]byte{})
	sums := make(checksums, t.partitions)
	for index := range count {
		record := t.record(index, random)
		sums.add(record)
		producer.Produce(context.Background(), record, func(_ *kgo.Record, err error) { check(err) })
	}
	check(producer.Flush(context.Background()))
	fmt.Println(sums)
}

func (t topic) digest(count int) {
	consumer := t.consumer(make([]int64, t.partitions))
	defer consumer.Close()
	sums := make(checksums, t.partitions)
	read(consumer, count, sums.add)
	fmt.Println(sums)
}

// await returns the partitions' high watermarks, once they add up to `count` or more.
func (t topic) await(count int) []int64 {
	client := t.connect()
	defer client.Close()
	asked := kmsg.NewListOffsetsRequestTopic()
	asked.Topic = t.name
	for index := range int32(t.partitions) {
		partition := kmsg.NewListOffsetsRequestTopicPartition()
		partition.Partition, partition.Timestamp = index, -1
		asked.Partitions = append(asked.Partitions, partition)
	}
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = append(request.Topics, asked)
	// Asked by its id, a lone broker answers at once for a topic that it does not have yet.
	metadata := must(kmsg.NewPtrMetadataRequest().RequestWith(context.Background(), client))
	broker := client.Broker(int(metadata.Brokers[0].NodeID))
	for ; ; time.Sleep(pollEvery) {
		ends := make([]int64, t.partitions)
		answered := 0
		for _, partition := range must(request.RequestWith(context.Background(), broker)).Topics[0].Partitions {
			if partition.ErrorCode == 0 {
				ends[partition.Partition] = partition.Offset
				answered++
			}
		}
		if answered == t.partitions && total(ends) >= int64(count) {
			return ends
		}
	}
}

func (t topic) expire() {
	client := t.connect()
	defer client.Close()
	setting := kmsg.NewIncrementalAlterConfigsRequestResourceConfig()
	setting.Name, setting.Value = "retention.ms", kmsg.StringPtr("1")
	resource := kmsg.NewIncrementalAlterConfigsRequestResource()
	resource.ResourceType, resource.ResourceName = kmsg.ConfigResourceTypeTopic, t.name
	resource.Configs = append(resource.Configs, setting)
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	request.Resources = append(request.Resources, resource)
	response := must(request.RequestWith(context.Background(), client))
	check(kerr.ErrorForCode(response.Resources[0].ErrorCode))
}

// stream fixes each record's time in advance, so that a stall counts against all that it delays.
func (t topic) stream(copyBootstrap string, perSecond, seconds int) {
	copied := topic{bootstrap: copyBootstrap, name: t.name, partitions: t.partitions}
	consumer := copied.consumer(copied.await(int(total(t.await(0)))))
	defer consumer.Close()
	producer := t.producer(kgo.ProducerLinger(0))
	defer producer.Close()

	skipped := perSecond * int(leadIn/time.Second)
	count := skipped + perSecond*seconds
	start := time.Now()
	due := func(index int) time.Duration {
		return (time.Duration(index) * time.Second / time.Duration(perSecond)).Truncate(sendEvery)
	}
	acknowledged := make([]time.Duration, count)
	arrived := make([]time.Duration, count)
	allRead := make(chan struct{})
	go func() {
		defer close(allRead)
		read(consumer, count, func(record *kgo.Record) {
			index := binary.BigEndian.Uint64(record.Value)
			if arrived[index] != 0 {
				check(fmt.Errorf("record %d was read twice", index))
			}
			arrived[index] = time.Since(start)
		})
	}()
	random := rand.NewChaCha8([32]byte{})
	for index := range count {
		time.Sleep(due(index) - time.Since(start))
		producer.Produce(context.Background(), t.record(index, random), func(_ *kgo.Record, err error) {
			check(err)
			acknowledged[index] = time.Since(start)
		})
	}
	check(producer.Flush(context.Background()))
	<-allRead
	var lines []byte
	for index := skipped; index < count; index++ {
		lines = fmt.Appendln(lines, due(index).Microseconds(), acknowledged[index].Microseconds(),
			arrived[index].Microseconds())
	}
	must(os.Stdout.Write(lines))
}

func total(ends []int64) (sum int64) {
	for _, end := range ends {
		sum += end
	}
	return sum
}

func number(text string) int {
	return must(strconv.Atoi(text))
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
