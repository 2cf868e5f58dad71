import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.CloseOptions;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Work that Kafka has no tool for. {@code WORK BOOTSTRAP TOPIC ARGUMENT...} prints one figure. */
public final class KafkaWork {
    private static final int CLIENTS = 16;
    private static final long SPAN_NANOS = 3_000_000_000L;
    private static final byte[] VALUE = new byte[100];

    private final String bootstrap;
    private final String topic;

    private KafkaWork(String bootstrap, String topic) {
        this.bootstrap = bootstrap;
        this.topic = topic;
    }

    public static void main(String[] args) throws Exception {
        var work = new KafkaWork(args[1], args[2]);
        System.out.println(switch (args[0]) {
            case "transactions" -> work.transactions();
            case "commits" -> work.commits();
            case "rebalance" -> work.rebalance(Integer.parseInt(args[3]), args[4]);
            case "create" -> work.create(Integer.parseInt(args[3]), Integer.parseInt(args[4]));
            case "pause" -> work.pause(args[3], args[4]);
            case "controller" -> work.controller();
            default -> throw new IllegalArgumentException(args[0]);
        });
    }

    private Map<String, Object> settings(Map<String, Object> more) {
        var settings = new HashMap<>(more);
        settings.put("bootstrap.servers", bootstrap);
        return settings;
    }

    private KafkaProducer<byte[], byte[]> producer(Map<String, Object> more) {
        return new KafkaProducer<>(settings(more), new ByteArraySerializer(), new ByteArraySerializer());
    }

    private KafkaConsumer<byte[], byte[]> consumer(Map<String, Object> more) {
        return new KafkaConsumer<>(settings(more), new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    private static double sum(int copies, Callable<Double> work) throws Exception {
        var threads = Executors.newFixedThreadPool(copies);
        try {
            double sum = 0;
            for (var result : threads.invokeAll(Collections.nCopies(copies, work))) {
                sum += result.get();
            }
            return sum;
        } finally {
            threads.shutdownNow();
        }
    }

    /** The first step finds the coordinator, and is not timed. */
    private static double perSecond(CyclicBarrier start, Runnable step) throws Exception {
        step.run();
        start.await();
        long began = System.nanoTime();
        int count = 0;
        for (; System.nanoTime() - began < SPAN_NANOS; count++) {
            step.run();
        }
        return count / Pauses.secondsSince(began);
    }

    private double transactions() throws Exception {
        var start = new CyclicBarrier(CLIENTS);
        return sum(CLIENTS, () -> {
            try (var producer = producer(Map.of("transactional.id", UUID.randomUUID().toString()))) {
                producer.initTransactions();
                return perSecond(start, () -> {
                    producer.beginTransaction();
                    producer.send(new ProducerRecord<>(topic, 0, null, VALUE));
                    producer.send(new ProducerRecord<>(topic, 1, null, VALUE));
                    producer.commitTransaction();
                });
            }
        });
    }

    private double commits() throws Exception {
        var start = new CyclicBarrier(CLIENTS);
        return sum(CLIENTS, () -> {
            try (var consumer = consumer(Map.of("group.id", UUID.randomUUID().toString()))) {
                var offsets = Map.of(new TopicPartition(topic, 0), new OffsetAndMetadata(0));
                return perSecond(start, () -> consumer.commitSync(offsets));
            }
        });
    }

    /** The seconds from subscribing until each member has one partition. */
    private double rebalance(int members, String protocol) throws Exception {
        var settings = new HashMap<String, Object>(Map.of(
                "group.id", UUID.randomUUID().toString(), "group.protocol", protocol, "enable.auto.commit", false));
        if (protocol.equals("classic")) {
            // Otherwise the client's own timer would be nearly all that is measured.
            settings.put("heartbeat.interval.ms", 200);
        }
        var start = new CyclicBarrier(members);
        var content = new AtomicInteger();
        var done = new CountDownLatch(1);
        return sum(members, () -> {
            var consumer = consumer(settings);
            start.await();
            long began = System.nanoTime();
            double seconds = 0;
            consumer.subscribe(List.of(topic));
            for (boolean hadOne = false; done.getCount() > 0; ) {
                consumer.poll(Duration.ofMillis(100));
                boolean hasOne = consumer.assignment().size() == 1;
                if (hasOne != hadOne && content.addAndGet(hasOne ? 1 : -1) == members) {
                    seconds = Pauses.secondsSince(began);
                    done.countDown();
                }
                hadOne = hasOne;
            }
            consumer.close(CloseOptions.timeout(Duration.ZERO));
            return seconds;
        });
    }

    /** The seconds until every new partition has acknowledged a write. */
    private double create(int topics, int partitions) throws Exception {
        var patient = Map.<String, Object>of(
                "delivery.timeout.ms", 900_000, "request.timeout.ms", 600_000, "max.block.ms", 600_000,
                "batch.size", 256);
        try (var admin = Admin.create(settings(Map.of("request.timeout.ms", 600_000)));
                var producer = producer(patient)) {
            long began = System.nanoTime();
            // Kafka refuses a request that makes over 10,000 records.
            for (int n = 0; n < topics; n++) {
                admin.createTopics(List.of(new NewTopic(topic + n, partitions, (short) 3))).all().get();
            }
            var writes = new ArrayList<Future<?>>();
            for (int n = 0; n < topics * partitions; n++) {
                writes.add(producer.send(new ProducerRecord<>(topic + n / partitions, n % partitions, null, VALUE)));
            }
            for (var write : writes) {
                write.get();
            }
            return Pauses.secondsSince(began);
        }
    }

    private double pause(String signal, String pid) throws Exception {
        // With the default of 30 s, a frozen broker would hold the client up for that long.
        try (var producer = producer(Map.of("request.timeout.ms", 1000, "linger.ms", 0))) {
            int partitions = producer.partitionsFor(topic).size();
            var failure = new AtomicReference<Exception>();
            double longest = Pauses.longest(partitions, signal, pid, (partition, acknowledge) ->
                    producer.send(new ProducerRecord<>(topic, partition, null, VALUE), (placed, error) -> {
                        failure.compareAndSet(null, error);
                        acknowledge.run();
                    }));
            if (failure.get() != null) {
                throw failure.get();
            }
            return longest;
        }
    }

    /** Of a KRaft cluster. */
    private double controller() throws Exception {
        try (var admin = Admin.create(settings(Map.of()))) {
            return admin.describeMetadataQuorum().quorumInfo().get().leaderId();
        }
    }
}
