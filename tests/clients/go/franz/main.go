// Moves KEY:VALUE lines through franz-go.
//
//	franz produce BOOTSTRAP TOPIC [SETTING=VALUE]...
//	franz consume BOOTSTRAP TOPIC GROUP COUNT
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Settings are given under their Java names.
var settings = map[string][]kgo.Opt{
	"acks=0":                  {kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite()},
	"acks=1":                  {kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite()},
	"acks=all":                {kgo.RequiredAcks(kgo.AllISRAcks())},
	"compression.type=gzip":   {kgo.ProducerBatchCompression(kgo.GzipCompression())},
	"compression.type=snappy": {kgo.ProducerBatchCompression(kgo.SnappyCompression())},
	"compression.type=lz4":    {kgo.ProducerBatchCompression(kgo.Lz4Compression())},
	"compression.type=zstd":   {kgo.ProducerBatchCompression(kgo.ZstdCompression())},
	"enable.idempotence=true": {},
}

func main() {
	seeds, topic, rest := kgo.SeedBrokers(strings.Split(os.Args[2], ",")...), os.Args[3], os.Args[4:]
	var err error
	if os.Args[1] == "produce" {
		err = produce(seeds, topic, rest)
	} else {
		err = consume(seeds, topic, rest[0], rest[1])
	}
	if err != nil {
		log.Fatal(err)
	}
}

func produce(seeds kgo.Opt, topic string, wanted []string) error {
	options := []kgo.Opt{seeds, kgo.DefaultProduceTopic(topic)}
	for _, setting := range wanted {
		known, found := settings[setting]
		if !found {
			return fmt.Errorf("unknown setting %q", setting)
		}
		options = append(options, known...)
	}
	var records []*kgo.Record
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		key, value, _ := strings.Cut(lines.Text(), ":")
		records = append(records, kgo.KeyStringRecord(key, value))
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer client.Close()
	return client.ProduceSync(context.Background(), records...).FirstErr()
}

func consume(seeds kgo.Opt, topic, group, count string) error {
	wanted, err := strconv.Atoi(count)
	if err != nil {
		return err
	}
	client, err := kgo.NewClient(seeds, kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic))
	if err != nil {
		return err
	}
	defer client.Close()
	for wanted > 0 {
		fetches := client.PollFetches(context.Background())
		if err := fetches.Err(); err != nil {
			return err
		}
		for _, record := range fetches.Records() {
			fmt.Printf("%s:%s\n", record.Key, record.Value)
			wanted--
		}
	}
	return client.CommitUncommittedOffsets(context.Background())
}
