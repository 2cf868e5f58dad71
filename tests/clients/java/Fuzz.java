import java.io.DataInputStream;
import java.io.IOException;
import java.net.InetAddress;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.TreeMap;
import java.util.stream.Stream;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.message.ApiVersionsResponseData;
import org.apache.kafka.common.message.ApiVersionsResponseData.ApiVersion;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.protocol.ByteBufferAccessor;
import org.apache.kafka.common.protocol.types.*;
import org.apache.kafka.common.record.internal.*;

/**
 * Makes up requests from Apache Kafka's schemas, for every API that a broker advertises. It expects
 * a topic, a group and a transactional ID that are all named "t".
 *
 * <pre>
 * Fuzz PORT TOPIC-ID random SEED COUNT   odd values, and garbled bytes
 * Fuzz PORT TOPIC-ID flood PID BYTES     each array in turn filled with one item; prints the
 *                                        array, the milliseconds and the broker's peak KiB
 * </pre>
 */
public final class Fuzz {
    private static final List<String> WORDS = List.of("t", "t", "t", "", "x", "consumer", "User:t", "*", "(");
    private static final long[] NUMBERS = {0, 0, 0, 1, 1, 2, 3, 4, -1, -1, -2, Long.MAX_VALUE, Long.MIN_VALUE, Integer.MAX_VALUE, Integer.MIN_VALUE, Short.MAX_VALUE};
    /** Longer waits are for what the request asked to wait for. */
    private static final int PATIENCE_MS = 30;

    private final int port;
    private final Uuid topicId;
    private Random random;
    private String flooded = "";
    private int copies;

    private Fuzz(int port, Uuid topicId) {
        this.port = port;
        this.topicId = topicId;
    }

    public static void main(String[] args) throws IOException {
        var fuzz = new Fuzz(Integer.parseInt(args[0]), Uuid.fromString(args[1]));
        var reply = ByteBuffer.wrap(fuzz.send(fuzz.frame(ApiKeys.API_VERSIONS, (short) 0), 0)).position(4);
        var apis = new ArrayList<>(new ApiVersionsResponseData(new ByteBufferAccessor(reply), (short) 0).apiKeys());
        // The others need the topic and the group.
        apis.sort((a, b) -> Boolean.compare(deletes(a), deletes(b)));
        if (args[2].equals("random")) {
            fuzz.random = new Random(Long.parseLong(args[3]));
            int each = Integer.parseInt(args[4]) / apis.size();
            for (int n = 0; n < each * apis.size(); n++) {
                fuzz.sendRandom(apis.get(n / each));
            }
        } else {
            for (var api : apis) {
                fuzz.flood(api, Path.of("/proc", args[3]), Integer.parseInt(args[4]));
            }
        }
    }

    private static boolean deletes(ApiVersion api) {
        return ApiKeys.forId(api.apiKey()).name().matches("DELETE_(TOPICS|GROUPS)|OFFSET_DELETE");
    }

    private void sendRandom(ApiVersion range) throws IOException {
        var api = ApiKeys.forId(range.apiKey());
        int oldest = Math.max(range.minVersion(), api.oldestVersion());
        byte[] frame = frame(api, (short) random.nextInt(oldest, range.maxVersion() + 1));
        if (random.nextInt(3) == 0) {
            frame[random.nextInt(8, frame.length)] = (byte) NUMBERS[random.nextInt(NUMBERS.length)];
            frame[random.nextInt(8, frame.length)] ^= (byte) (1 << random.nextInt(8));
        }
        try {
            send(frame, PATIENCE_MS);
        } catch (SocketTimeoutException waiting) {
            return;
        }
    }

    private void flood(ApiVersion range, Path process, int bytes) throws IOException {
        var api = ApiKeys.forId(range.apiKey());
        short version = range.maxVersion();
        for (String array : arraysIn(api.messageType.requestSchemas()[version], "").toList()) {
            flooded = array;
            copies = 1;
            int one = frame(api, version).length;
            copies = 2;
            copies = (bytes - one - 8) / (frame(api, version).length - one);
            byte[] frame = frame(api, version);
            Files.writeString(process.resolve("clear_refs"), "5");
            long start = System.nanoTime();
            send(frame, 60_000);
            long millis = (System.nanoTime() - start) / 1_000_000;
            String peak = Files.readString(process.resolve("status")).split("VmHWM:\\s+")[1].split(" ")[0];
            System.out.println(api + array + " " + millis + " " + peak);
        }
    }

    private static Stream<String> arraysIn(Type type, String path) {
        if (type instanceof Schema schema) {
            return Arrays.stream(schema.fields()).flatMap(it -> arraysIn(it.def.type, path + "." + it.def.name));
        }
        return type.arrayElementType().stream().flatMap(item -> Stream.concat(Stream.of(path), arraysIn(item, path)));
    }

    private byte[] frame(ApiKeys api, short version) {
        return Wire.frame(api, version, (Struct) build(api.messageType.requestSchemas()[version], ""));
    }

    /** Empty if the broker hangs up. It throws if the broker is gone. */
    private byte[] send(byte[] frame, int patienceMs) throws IOException {
        try (var socket = new Socket(InetAddress.getLoopbackAddress(), port)) {
            socket.setSoTimeout(patienceMs);
            socket.setSoLinger(true, 0);
            socket.getOutputStream().write(frame);
            var replies = new DataInputStream(socket.getInputStream());
            byte[] length = replies.readNBytes(4);
            return length.length < 4 ? length : replies.readNBytes(ByteBuffer.wrap(length).getInt());
        }
    }

    private Object build(Type type, String path) {
        boolean isFlooded = (flooded + ".").startsWith(path + ".");
        if (type instanceof Schema schema) {
            var struct = new Struct(schema);
            for (var field : schema.fields()) {
                struct.set(field, build(field.def.type, path + "." + field.def.name));
            }
            return struct;
        } else if (type instanceof TaggedFields) {
            return new TreeMap<Integer, Object>();
        } else if (type.isNullable() && (random == null ? type.isArray() && !isFlooded : random.nextInt(4) == 0)) {
            return null;
        } else if (type.isArray()) {
            var items = new Object[random != null ? random.nextInt(4) : path.equals(flooded) ? copies : 1];
            Arrays.setAll(items, n -> random == null && n > 0 ? items[0] : build(type.arrayElementType().orElseThrow(), path));
            return items;
        }
        long number = random == null ? plain(path) : NUMBERS[random.nextInt(NUMBERS.length)];
        return switch (type.toString().replaceAll("COMPACT_|NULLABLE_", "")) {
            case "BOOLEAN" -> random == null || random.nextBoolean();
            case "INT8" -> (byte) number;
            case "INT16" -> (short) number;
            case "INT32" -> (int) number;
            case "INT64" -> number;
            case "FLOAT64" -> (double) number;
            case "STRING" -> random == null ? "t" : WORDS.get(random.nextInt(WORDS.size()));
            case "UUID" -> number == 1 ? Uuid.ZERO_UUID : topicId;
            case "BYTES" -> ByteBuffer.allocate((int) number & 15);
            case "RECORDS" -> MemoryRecords.withRecords(Compression.NONE, new SimpleRecord(new byte[1]));
            default -> throw new IllegalArgumentException(type.toString());
        };
    }

    /** The value that gets a request furthest. */
    private static long plain(String path) {
        if (path.matches(".*(epoch|replica_id|acks|generation_id).*")) {
            return -1;
        }
        return path.endsWith("resource_type") ? 2 : path.matches(".*(max_bytes|limit|timeout_ms)") ? 10_000 : 0;
    }
}
