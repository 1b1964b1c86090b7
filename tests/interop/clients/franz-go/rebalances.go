// The command that times a large group's rebalances. rebalance_times.py describes what it measures.

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const settleWithin = 5 * time.Minute

// heartbeatInterval is the brokers' default.
const heartbeatInterval = 5 * time.Second

// shares counts the partitions that each member's callbacks say that it has.
type shares struct {
	sync.Mutex
	counts  map[int]int
	changed chan struct{}
}

func (all *shares) add(member, change int) {
	all.Lock()
	defer all.Unlock()
	all.counts[member] += change
	select {
	case all.changed <- struct{}{}:
	default:
	}
}

// isEven tells whether the first few members have every partition, and none has two more than another.
func (all *shares) isEven(members, partitions int) bool {
	all.Lock()
	defer all.Unlock()
	total := 0
	for member := range members {
		count := all.counts[member]
		if count < partitions/members || count > (partitions+members-1)/members {
			return false
		}
		total += count
	}
	return total == partitions
}

func (all *shares) awaitEven(members, partitions int) {
	deadline := time.After(settleWithin)
	for !all.isEven(members, partitions) {
		select {
		case <-all.changed:
		case <-deadline:
			check(fmt.Errorf("%d members did not settle within %v", members, settleWithin))
		}
	}
}

func (all *shares) join(bootstrap, topic string, member int) *kgo.Client {
	count := func(sign int) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			all.add(member, sign*len(partitions[topic]))
		}
	}
	return connect(bootstrap, kgo.ConsumerGroup(topic), kgo.ConsumeTopics(topic),
		kgo.ServerSideBalancer(), kgo.DisableAutoCommit(), kgo.OnPartitionsAssigned(count(1)),
		kgo.OnPartitionsRevoked(count(-1)), kgo.OnPartitionsLost(count(-1)))
}

// timeRebalances prints `form SECONDS` once, and `join SECONDS` and `leave SECONDS` for each round.
// The group has the topic's name.
func timeRebalances(bootstrap, topic string, partitions, members, rounds int) {
	all := &shares{counts: map[int]int{}, changed: make(chan struct{}, 1)}
	timed := func(event string, members int, act func()) {
		start := time.Now()
		act()
		all.awaitEven(members, partitions)
		fmt.Println(event, time.Since(start).Seconds())
	}
	last := members - 1
	timed("form", last, func() {
		for member := range last {
			all.join(bootstrap, topic, member)
		}
	})
	// Each event falls at another point between the members' heartbeats, the same for every broker.
	pauses := rand.New(rand.NewPCG(1, 1))
	pause := func() { time.Sleep(time.Second + time.Duration(pauses.Int64N(int64(heartbeatInterval)))) }
	for range rounds {
		var newcomer *kgo.Client
		pause()
		timed("join", members, func() { newcomer = all.join(bootstrap, topic, last) })
		pause()
		timed("leave", last, newcomer.Close)
	}
}
