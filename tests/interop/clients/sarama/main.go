// A sarama group member. support/members.py describes its arguments and its output.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/IBM/sarama"
)

type member struct{ topic string }

func (m member) report(event string, session sarama.ConsumerGroupSession) error {
	for _, partition := range session.Claims()[m.topic] {
		event += fmt.Sprint(" ", partition)
	}
	_, err := fmt.Println(event)
	return err
}

func (m member) Setup(session sarama.ConsumerGroupSession) error {
	return m.report("assigned", session)
}

func (m member) Cleanup(session sarama.ConsumerGroupSession) error {
	return m.report("revoked", session)
}

func (member) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for {
		select {
		case message, open := <-claim.Messages():
			if !open {
				return nil
			}
			fmt.Println("record", message.Partition, message.Offset, string(message.Value))
			session.MarkMessage(message, "")
		case <-session.Context().Done():
			return nil
		}
	}
}

func main() {
	if len(os.Args) != 5 {
		log.Fatal("usage: member BOOTSTRAP TOPIC GROUP SESSION_MS")
	}
	bootstrap, topic, name := os.Args[1], os.Args[2], os.Args[3]
	sessionMs, err := strconv.Atoi(os.Args[4])
	if err != nil {
		log.Fatal(err)
	}
	sarama.Logger = log.Default()
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = 500 * time.Millisecond
	config.Consumer.Group.Heartbeat.Interval = 500 * time.Millisecond
	config.Consumer.Group.Session.Timeout = time.Duration(sessionMs) * time.Millisecond
	group, err := sarama.NewConsumerGroup([]string{bootstrap}, name, config)
	if err != nil {
		log.Fatal(err)
	}
	// Consume returns at every rebalance, and when the broker goes away.
	for {
		if err := group.Consume(context.Background(), []string{topic}, member{topic}); err != nil {
			log.Print(err)
			time.Sleep(200 * time.Millisecond)
		}
	}
}
