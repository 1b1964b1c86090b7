// The commands that run transactions while a cluster fails. support/transactions.py describes them
// and their lines.

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

const (
	transactionRecords = 4
	// Shorter than a long fault, which so leaves a commit's outcome unknown.
	endPatience    = 2 * time.Second
	settlePatience = 30 * time.Second
)

// A transactor's name is its transactional id and its group.
type transactor struct {
	bootstrap, topic, name string
	partitions             int
	isOld                  bool
	client                 *kgo.Client
}

func transact(bootstrap, topic string, partitions int, name string) {
	t := transactor{bootstrap: bootstrap, topic: topic, name: name, partitions: partitions}
	t.isOld = driverSettings()["transaction.version"] == "1"
	t.client = t.start(name, time.Minute)
	for open, number := untilStdinEnds(), 0; open.Err() == nil; number++ {
		fmt.Println("begin", number*transactionRecords, (number+1)*transactionRecords, number%partitions)
		err := t.run(number)
		if err != nil {
			reportUnexpected(err)
			t.client.Close()
			t.client = t.start(name, time.Minute)
		}
		// Often enough to see every offset. Otherwise the next transaction races this one's markers.
		if err != nil || number%(partitions/2) == 0 {
			t.printStableOffsets()
			time.Sleep(5 * tick)
		}
	}
	t.printStableOffsets()
	t.client.Close()
}

// start gives a client that has fenced the id's earlier ones, and settled what they left open.
func (t *transactor) start(id string, timeout time.Duration) *kgo.Client {
	// Later versions of the requests that are made by hand here name topics by their ids.
	versions := kversion.V4_0_0()
	if t.isOld {
		versions = kversion.V2_8_0()
	}
	options := []kgo.Opt{
		kgo.TransactionalID(id), kgo.TransactionTimeout(timeout), kgo.ProducerLinger(0),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.UnknownTopicRetries(-1), kgo.MaxVersions(versions),
	}
	for ; ; time.Sleep(5 * tick) {
		client := connectWorkload(t.bootstrap, options...)
		_, _, err := client.ProducerID(context.Background())
		if err == nil {
			return client
		}
		reportUnexpected(err)
		client.Close()
	}
}

func (t *transactor) run(number int) error {
	if number%100 == 22 {
		t.abandon(number)
		return nil
	}
	if err := t.fill(t.client, number); err != nil {
		return err
	}
	switch {
	case number%4 == 3:
		return t.end(kgo.TryAbort, endPatience)
	case number%20 == 6:
		t.fence(number)
		return nil
	case number%20 == 13:
		return t.end(kgo.TryCommit, rand.N(2*time.Millisecond))
	default:
		return t.end(kgo.TryCommit, endPatience)
	}
}

// abandon leaves a transaction to its timeout, under an id that nobody uses again.
func (t *transactor) abandon(number int) {
	client := t.start(fmt.Sprint(t.name, "-", number), time.Second)
	defer client.Close()
	if t.fill(client, number) == nil {
		fmt.Println("abandoned")
	}
}

// fence replaces the client in mid-transaction, and lets the old one try to go on.
func (t *transactor) fence(number int) {
	zombie := t.client
	defer zombie.Close()
	t.client = t.start(t.name, time.Minute)
	fmt.Println("fenced")
	within, done := context.WithTimeout(context.Background(), endPatience)
	defer done()
	if rand.N(2) == 0 {
		// Whatever the answer, no reader may see these.
		_ = t.produce(zombie, number)
	} else if zombie.EndTransaction(within, kgo.TryCommit) == nil {
		fmt.Println("failed to fence transaction", number)
	}
}

func (t *transactor) fill(client *kgo.Client, number int) error {
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	if err := t.produce(client, number); err != nil {
		return err
	}
	return t.sendOffset(client, number)
}

func (t *transactor) produce(client *kgo.Client, number int) error {
	var records []*kgo.Record
	for it := number * transactionRecords; it < (number+1)*transactionRecords; it++ {
		value := fmt.Appendf(nil, "%s:%d %080d", t.name, it, it)
		records = append(records, &kgo.Record{Topic: t.topic, Partition: int32(it % t.partitions), Value: value})
	}
	return client.ProduceSync(context.Background(), records...).FirstErr()
}

// sendOffset makes its own requests, since franz-go sends only offsets that it has consumed.
func (t *transactor) sendOffset(client *kgo.Client, number int) error {
	ctx, id := context.Background(), client.OptValue(kgo.TransactionalID).(string)
	producer, epoch, err := client.ProducerID(ctx)
	if err == nil && t.isOld {
		add := kmsg.NewPtrAddOffsetsToTxnRequest()
		add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = id, producer, epoch, t.name
		err = retry(func() error {
			response, err := add.RequestWith(ctx, client)
			if err != nil {
				return err
			}
			return kerr.ErrorForCode(response.ErrorCode)
		})
	}
	if err != nil {
		return err
	}
	offset := kmsg.NewTxnOffsetCommitRequestTopicPartition()
	offset.Partition, offset.Offset = int32(number%t.partitions), int64((number+1)*transactionRecords)
	send := kmsg.NewPtrTxnOffsetCommitRequest()
	send.TransactionalID, send.ProducerID, send.ProducerEpoch, send.Group = id, producer, epoch, t.name
	send.Topics = []kmsg.TxnOffsetCommitRequestTopic{
		{Topic: t.topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{offset}},
	}
	return retry(func() error {
		response, err := send.RequestWith(ctx, client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
	})
}

func (t *transactor) end(how kgo.TransactionEndTry, patience time.Duration) error {
	producer, epoch, err := t.client.ProducerID(context.Background())
	if err != nil {
		return err
	}
	outcome := "aborted"
	if how == kgo.TryCommit {
		fmt.Println("committing")
		outcome = "committed"
	}
	within, done := context.WithTimeout(context.Background(), patience)
	defer done()
	if err := t.client.EndTransaction(within, how); err != nil {
		return err
	}
	fmt.Println(outcome)
	// The epoch shows which protocol was spoken.
	nextProducer, nextEpoch, err := t.client.ProducerID(context.Background())
	if isSame := nextProducer == producer && nextEpoch == epoch; err == nil && isSame != t.isOld {
		fmt.Println("failed to keep to its protocol: epoch", nextEpoch, "follows", epoch)
	}
	return err
}

func (t *transactor) printStableOffsets() {
	asked := kmsg.OffsetFetchRequestTopic{Topic: t.topic}
	for partition := range int32(t.partitions) {
		asked.Partitions = append(asked.Partitions, partition)
	}
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group, request.Topics, request.RequireStable = t.name, []kmsg.OffsetFetchRequestTopic{asked}, true
	check(retry(func() error {
		if err := t.commitSpareOffset(); err != nil {
			return err
		}
		response, err := request.RequestWith(context.Background(), t.client)
		if err != nil {
			return err
		}
		if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
			return err
		}
		lines := ""
		for _, partition := range response.Topics[0].Partitions {
			if err := kerr.ErrorForCode(partition.ErrorCode); err != nil {
				return err
			}
			lines += fmt.Sprintln("fetched", partition.Partition, partition.Offset)
		}
		fmt.Print(lines)
		return nil
	}))
}

func (t *transactor) commitSpareOffset() error {
	spare := kmsg.NewOffsetCommitRequestTopicPartition()
	spare.Partition = int32(t.partitions)
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group = t.name
	request.Topics = []kmsg.OffsetCommitRequestTopic{
		{Topic: t.topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{spare}},
	}
	response, err := request.RequestWith(context.Background(), t.client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
}

func isPassing(err error) bool {
	var code *kerr.Error
	return !errors.As(err, &code) || code.Retriable || code == kerr.ConcurrentTransactions
}

// retry goes on for a minute at most.
func retry(attempt func() error) error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(tick) {
		if err := attempt(); err == nil || !isPassing(err) || time.Now().After(deadline) {
			return err
		}
	}
}

// reportUnexpected fails the run on an error that neither a fault nor fencing explains.
func reportUnexpected(err error) {
	fmt.Fprintln(os.Stderr, time.Now().UTC().Format(time.RFC3339Nano), "starting again after:", err)
	for _, usual := range []error{kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.TransactionAbortable} {
		if errors.Is(err, usual) {
			return
		}
	}
	if !isPassing(err) {
		fmt.Println("failed", err)
	}
}

// settle gives open transactions time to end, and prints how things then stand.
func settle(bootstrap, topic string, partitions int) {
	client := connectWorkload(bootstrap)
	defer client.Close()
	request := kmsg.NewPtrListTransactionsRequest()
	request.StateFilters = []string{"Ongoing", "PrepareCommit", "PrepareAbort", "PrepareEpochFence"}
	for deadline := time.Now().Add(settlePatience); ; time.Sleep(5 * tick) {
		var lines string
		var isSettled bool
		check(retry(func() error {
			listed, err := request.RequestWith(context.Background(), client)
			if err != nil {
				return err
			}
			lines, isSettled = "", len(listed.TransactionStates) == 0
			for _, it := range listed.TransactionStates {
				lines += fmt.Sprintln("open", it.TransactionalID, it.TransactionState)
			}
			return kerr.ErrorForCode(listed.ErrorCode)
		}))
		stable := listEnds(client, topic, partitions, readCommitted)
		for partition, end := range listEnds(client, topic, partitions, readUncommitted) {
			lines += fmt.Sprintln("ends", partition, stable[partition], end)
			isSettled = isSettled && stable[partition] == end
		}
		if isSettled || time.Now().After(deadline) {
			fmt.Print(lines)
			return
		}
	}
}
