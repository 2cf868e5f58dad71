apiVersion: v2
name: klamm
description: An operator with its own Kafka-compatible broker and ZooKeeper-compatible coordinator
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
