import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Moves KEY:VALUE lines through the Java client.
 *
 * <pre>
 * Client produce BOOTSTRAP TOPIC [SETTING=VALUE]...
 * Client consume BOOTSTRAP TOPIC GROUP COUNT
 * </pre>
 */
public final class Client {
    private Client() {}

    public static void main(String[] args) throws Exception {
        var settings = new Properties();
        settings.put("bootstrap.servers", args[1]);
        if (args[0].equals("produce")) {
            for (String setting : List.of(args).subList(3, args.length)) {
                String[] parts = setting.split("=", 2);
                settings.put(parts[0], parts[1]);
            }
            produce(settings, args[2]);
        } else {
            settings.put("group.id", args[3]);
            settings.put("auto.offset.reset", "earliest");
            settings.put("group.protocol", System.getProperty("group.protocol", "classic"));
            consume(settings, args[2], Integer.parseInt(args[4]));
        }
    }

    private static void produce(Properties settings, String topic) throws Exception {
        var text = new StringSerializer();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        try (var producer = new KafkaProducer<>(settings, text, text)) {
            var sends = new ArrayList<Future<RecordMetadata>>();
            for (String line : input.lines().toList()) {
                String[] parts = line.split(":", 2);
                sends.add(producer.send(new ProducerRecord<>(topic, parts[0], parts[1])));
            }
            for (var send : sends) {
                send.get();
            }
        }
    }

    /** Closing the consumer commits its position. */
    private static void consume(Properties settings, String topic, int count) {
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, text, text)) {
            consumer.subscribe(List.of(topic));
            for (int read = 0; read < count; ) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    System.out.println(record.key() + ":" + record.value());
                    read++;
                }
            }
        }
    }
}
