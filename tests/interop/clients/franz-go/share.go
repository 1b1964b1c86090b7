// The members of a share group. support/shares.py describes their commands and lines.

package main

import (
	"bytes"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func connectSharer(bootstrap, topic, group string, options ...kgo.Opt) *kgo.Client {
	return connectWorkload(bootstrap, append(options, kgo.ShareGroup(group), kgo.ConsumeTopics(topic),
		kgo.FetchMaxWait(200*time.Millisecond))...)
}

func printDelivery(lines *bytes.Buffer, event string, record *kgo.Record) {
	fmt.Fprintln(lines, event, record.Partition, record.Offset, record.DeliveryCount(), time.Now().UnixMilli())
}

// share knows which records an outcome is about, since it has one poll's acknowledgements in flight.
func share(bootstrap, topic, group string) {
	var lock sync.Mutex
	isConfirmed := map[int32]bool{}
	client := connectSharer(bootstrap, topic, group, kgo.ShareAckCallback(
		func(_ *kgo.Client, results kgo.ShareAckResults) {
			lock.Lock()
			defer lock.Unlock()
			for _, result := range results {
				soFar, isKnown := isConfirmed[result.Partition]
				isConfirmed[result.Partition] = result.Err == nil && (soFar || !isKnown)
			}
		}))
	defer client.Close()
	for open := untilStdinEnds(); open.Err() == nil; {
		var lines bytes.Buffer
		records := client.PollFetches(open).Records()
		isReleased := func(record *kgo.Record) bool { return record.Offset%10 == 0 && record.DeliveryCount() == 1 }
		for _, record := range records {
			printDelivery(&lines, map[bool]string{true: "held", false: "took"}[isReleased(record)], record)
		}
		must(lines.WriteTo(os.Stdout))
		for _, record := range records {
			record.Ack(map[bool]kgo.AckStatus{true: kgo.AckRelease, false: kgo.AckAccept}[isReleased(record)])
		}
		if client.FlushAcks(open) != nil {
			return
		}
		lock.Lock()
		for _, record := range records {
			if isConfirmed[record.Partition] && !isReleased(record) {
				printDelivery(&lines, "accepted", record)
			}
		}
		clear(isConfirmed)
		lock.Unlock()
		must(lines.WriteTo(os.Stdout))
	}
}

func hoard(bootstrap, topic, group string) {
	client, open := connectSharer(bootstrap, topic, group), untilStdinEnds()
	var lines bytes.Buffer
	for lines.Len() == 0 && open.Err() == nil {
		for _, record := range client.PollFetches(open).Records() {
			printDelivery(&lines, "held", record)
		}
	}
	must(lines.WriteTo(os.Stdout))
	<-open.Done()
}
