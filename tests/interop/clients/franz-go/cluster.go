// The commands that ask one broker about its cluster. support/cluster.py runs them.

package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func askOnly(address string, request kmsg.Request) kmsg.Response {
	client := connect(address)
	defer client.Close()
	within, done := context.WithTimeout(context.Background(), 5*time.Second)
	defer done()
	return must(client.SeedBrokers()[0].Request(within, request))
}

func describePartitions(address string) {
	partitions := []map[string]any{}
	for _, topic := range askOnly(address, kmsg.NewPtrMetadataRequest()).(*kmsg.MetadataResponse).Topics {
		for _, it := range topic.Partitions {
			partitions = append(partitions, map[string]any{
				"topic": topic.Topic, "index": it.Partition, "leader": it.Leader,
				"replicas": it.Replicas, "isr": append([]int32{}, it.ISR...),
			})
		}
	}
	check(json.NewEncoder(os.Stdout).Encode(partitions))
}

func describeQuorum(address string) {
	request := kmsg.NewPtrDescribeQuorumRequest()
	request.Topics = []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}},
	}
	response := askOnly(address, request).(*kmsg.DescribeQuorumResponse)
	check(kerr.ErrorForCode(response.ErrorCode))
	quorum := response.Topics[0].Partitions[0]
	check(kerr.ErrorForCode(quorum.ErrorCode))
	directories := []string{}
	for _, voter := range quorum.CurrentVoters {
		directories = append(directories, base64.RawURLEncoding.EncodeToString(voter.ReplicaDirectoryID[:]))
	}
	check(json.NewEncoder(os.Stdout).Encode(map[string]any{"leader": quorum.LeaderID, "voters": directories}))
}

func electPreferred(address string) {
	response := askOnly(address, kmsg.NewPtrElectLeadersRequest()).(*kmsg.ElectLeadersResponse)
	check(kerr.ErrorForCode(response.ErrorCode))
}
