// The franz-go driver. support/drivers.py describes its commands and its line format.
package main

import (
	"bufio"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

var clusterCommands = map[string]func(address string){
	"partitions": describePartitions,
	"quorum":     describeQuorum,
	"elect":      electPreferred,
	"offsets":    printAllOffsets,
}

func main() {
	if len(os.Args) == 3 && clusterCommands[os.Args[1]] != nil {
		clusterCommands[os.Args[1]](os.Args[2])
		return
	}
	if len(os.Args) < 5 {
		check(errors.New("usage: driver COMMAND BOOTSTRAP [TOPIC ARGUMENT...]"))
	}
	command, bootstrap, topic, rest := os.Args[1], os.Args[2], os.Args[3], os.Args[4:]
	switch {
	case command == "create":
		create(bootstrap, topic, must(strconv.Atoi(rest[0])), rest[1:])
	case command == "produce":
		produce(bootstrap, topic, rest[0])
	case command == "consume" && len(rest) == 2:
		consume(bootstrap, topic, must(strconv.Atoi(rest[0])), must(strconv.Atoi(rest[1])))
	case command == "feed" && len(rest) == 2:
		feed(bootstrap, topic, must(strconv.Atoi(rest[0])), must(strconv.Atoi(rest[1])))
	case command == "group":
		describeGroup(bootstrap, rest[0])
	case command == "rebalances" && len(rest) == 3:
		timeRebalances(bootstrap, topic, must(strconv.Atoi(rest[0])), must(strconv.Atoi(rest[1])),
			must(strconv.Atoi(rest[2])))
	case command == "write" && len(rest) == 3:
		write(bootstrap, topic, must(strconv.Atoi(rest[0])), rest[1], must(strconv.Atoi(rest[2])))
	case command == "tail":
		tail(bootstrap, topic, must(strconv.Atoi(rest[0])))
	case command == "commit" && len(rest) == 2:
		commit(bootstrap, topic, must(strconv.Atoi(rest[0])), rest[1])
	case command == "share" && len(rest) == 2:
		share(bootstrap, topic, rest[1])
	case command == "hoard" && len(rest) == 2:
		hoard(bootstrap, topic, rest[1])
	case command == "audit":
		audit(bootstrap, topic, must(strconv.Atoi(rest[0])))
	case command == "transact" && len(rest) == 2:
		transact(bootstrap, topic, must(strconv.Atoi(rest[0])), rest[1])
	case command == "settle":
		settle(bootstrap, topic, must(strconv.Atoi(rest[0])))
	case command == "churn":
		churn(bootstrap, topic, must(strconv.Atoi(rest[0])))
	case command == "ranges":
		printRanges(bootstrap, topic, must(strconv.Atoi(rest[0])))
	case command == "dump":
		dump(bootstrap, topic, must(strconv.Atoi(rest[0])))
	case command == "trim" && len(rest) == 2:
		trim(bootstrap, topic, must(strconv.Atoi(rest[0])), must(strconv.ParseInt(rest[1], 10, 64)))
	default:
		check(fmt.Errorf("cannot run %q with %q", command, rest))
	}
}

func connect(bootstrap string, options ...kgo.Opt) *kgo.Client {
	logger := kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil)
	options = append(options, kgo.SeedBrokers(strings.Split(bootstrap, ",")...), kgo.WithLogger(logger))
	return must(kgo.NewClient(append(options, security()...)...))
}

func create(bootstrap, name string, partitions int, settings []string) {
	client := connect(bootstrap)
	defer client.Close()
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic, topic.NumPartitions, topic.ReplicationFactor = name, int32(partitions), -1
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, topic)
	response := must(request.RequestWith(context.Background(), client))
	check(kerr.ErrorForCode(response.Topics[0].ErrorCode))
}

func produce(bootstrap, topic, codec string) {
	var options []kgo.Opt
	if codec != "default" {
		options = append(options, kgo.ProducerBatchCompression(codecs[codec]))
	}
	client := connect(bootstrap, options...)
	defer client.Close()
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, 4<<20)
	for lines.Scan() {
		fields := strings.Fields(lines.Text())
		record := &kgo.Record{Topic: topic, Key: decode(fields[0]), Value: decode(fields[1])}
		for i := 2; i < len(fields); i += 2 {
			header := kgo.RecordHeader{Key: string(decode(fields[i])), Value: decode(fields[i+1])}
			record.Headers = append(record.Headers, header)
		}
		client.Produce(context.Background(), record, func(_ *kgo.Record, err error) { check(err) })
	}
	check(lines.Err())
	check(client.Flush(context.Background()))
}

func consume(bootstrap, topic string, partitions, count int) {
	starts := map[int32]kgo.Offset{}
	for partition := range int32(partitions) {
		starts[partition] = kgo.NewOffset().AtStart()
	}
	client := connect(bootstrap, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: starts}))
	defer client.Close()
	out := bufio.NewWriter(os.Stdout)
	for count > 0 {
		fetches := client.PollFetches(context.Background())
		check(fetches.Err())
		for _, record := range fetches.Records() {
			fmt.Fprint(out, record.Partition, record.Offset, " ", encode(record.Key), " ", encode(record.Value))
			for _, header := range record.Headers {
				fmt.Fprint(out, " ", encode([]byte(header.Key)), " ", encode(header.Value))
			}
			fmt.Fprintln(out)
			count--
		}
	}
	check(out.Flush())
}

func decode(field string) []byte {
	if field == "-" {
		return nil
	}
	return must(hex.DecodeString(field[1:]))
}

func encode(bytes []byte) string {
	if bytes == nil {
		return "-"
	}
	return "x" + hex.EncodeToString(bytes)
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
