import java.util.Map;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;

/**
 * Counts each value exactly once, through a repartition topic and a state store, and writes every
 * step of every count.
 *
 * <pre>
 * Counter BOOTSTRAP INPUT OUTPUT STATE_FOLDER
 * </pre>
 */
public final class Counter {
    private Counter() {}

    public static void main(String[] args) {
        var builder = new StreamsBuilder();
        builder.<String, String>stream(args[1])
                .groupBy((key, value) -> value)
                .count()
                .toStream()
                .mapValues(count -> Long.toString(count))
                .to(args[2]);
        var settings =
                Map.of(
                        "application.id", "counter",
                        "bootstrap.servers", args[0],
                        "state.dir", args[3],
                        "processing.guarantee", "exactly_once_v2",
                        "statestore.cache.max.bytes", 0,
                        "group.instance.id", "only",
                        "repartition.purge.interval.ms", 1000,
                        "default.key.serde", Serdes.StringSerde.class,
                        "default.value.serde", Serdes.StringSerde.class);
        var streams = new KafkaStreams(builder.build(), new StreamsConfig(settings));
        streams.setUncaughtExceptionHandler(error -> StreamThreadExceptionResponse.SHUTDOWN_CLIENT);
        streams.start();
    }
}
