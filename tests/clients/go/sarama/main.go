// Moves KEY:VALUE lines through Sarama.
//
//	sarama produce BOOTSTRAP TOPIC [SETTING=VALUE]...
//	sarama consume BOOTSTRAP TOPIC GROUP COUNT
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/IBM/sarama"
)

func main() {
	brokers, topic, rest := strings.Split(os.Args[2], ","), os.Args[3], os.Args[4:]
	var err error
	if os.Args[1] == "produce" {
		err = produce(brokers, topic, rest)
	} else {
		err = consume(brokers, topic, rest[0], rest[1])
	}
	if err != nil {
		log.Fatal(err)
	}
}

// configure applies a setting that is given under its Java name.
func configure(config *sarama.Config, setting string) error {
	if codec, found := strings.CutPrefix(setting, "compression.type="); found {
		return config.Producer.Compression.UnmarshalText([]byte(codec))
	}
	switch setting {
	case "acks=0":
		config.Producer.RequiredAcks = sarama.NoResponse
	case "acks=1":
		config.Producer.RequiredAcks = sarama.WaitForLocal
	case "acks=all":
		config.Producer.RequiredAcks = sarama.WaitForAll
	case "enable.idempotence=true":
		config.Producer.Idempotent = true
		config.Producer.RequiredAcks = sarama.WaitForAll
		config.Net.MaxOpenRequests = 1
	default:
		return fmt.Errorf("unknown setting %q", setting)
	}
	return nil
}

func produce(brokers []string, topic string, settings []string) error {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true // The synchronous producer requires it.
	for _, setting := range settings {
		if err := configure(config, setting); err != nil {
			return err
		}
	}
	var messages []*sarama.ProducerMessage
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		key, value, _ := strings.Cut(lines.Text(), ":")
		messages = append(messages, &sarama.ProducerMessage{
			Topic: topic, Key: sarama.StringEncoder(key), Value: sarama.StringEncoder(value),
		})
	}
	producer, err := sarama.NewSyncProducer(brokers, config)
	if err != nil {
		return err
	}
	return errors.Join(producer.SendMessages(messages), producer.Close())
}

func consume(brokers []string, topic, groupID, count string) error {
	wanted, err := strconv.ParseInt(count, 10, 64)
	if err != nil {
		return err
	}
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	group, err := sarama.NewConsumerGroup(brokers, groupID, config)
	if err != nil {
		return err
	}
	reading, finish := context.WithCancel(context.Background())
	defer finish()
	handler := &printer{wanted: wanted, finish: finish}
	for err == nil && reading.Err() == nil {
		err = group.Consume(reading, []string{topic}, handler)
	}
	return errors.Join(err, group.Close())
}

type printer struct {
	wanted int64
	read   atomic.Int64
	finish context.CancelFunc
}

func (*printer) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*printer) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (p *printer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		fmt.Printf("%s:%s\n", message.Key, message.Value)
		session.MarkMessage(message, "")
		if p.read.Add(1) == p.wanted {
			p.finish()
		}
	}
	return nil
}
