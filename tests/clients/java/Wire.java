import static java.util.stream.Collectors.toMap;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.DataInputStream;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.Map;
import java.util.TreeMap;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.protocol.types.*;
import org.apache.kafka.common.record.internal.*;
import org.apache.kafka.common.requests.RequestHeader;
import org.apache.kafka.common.requests.ResponseHeader;
import org.apache.kafka.common.protocol.ByteBufferAccessor;
import org.apache.kafka.common.protocol.ObjectSerializationCache;

/**
 * Sends any request at any version, by Apache Kafka's own schemas. Each line of input is
 * {"port", "api", "version", "body"}, and each line of output the response. A field that the
 * version lacks is left out, and one that the body lacks is zero, empty or null. The answer to {} names
 * the APIs.
 */
public final class Wire {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final Map<Integer, Socket> SOCKETS = new HashMap<>();

    private Wire() {}

    public static void main(String[] args) throws IOException {
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            System.out.println(JSON.writeValueAsString(call(JSON.readTree(line))));
        }
    }

    private static Object call(JsonNode call) throws IOException {
        if (call.isEmpty()) {
            return Arrays.stream(ApiKeys.values()).collect(toMap(api -> api.id, ApiKeys::name));
        }
        int port = call.get("port").asInt();
        var api = ApiKeys.valueOf(call.get("api").asText());
        short version = call.get("version").shortValue();
        var body = (Struct) build(api.messageType.requestSchemas()[version], call.get("body"));
        if (!SOCKETS.containsKey(port)) {
            SOCKETS.put(port, new Socket(InetAddress.getLoopbackAddress(), port));
        }
        SOCKETS.get(port).getOutputStream().write(frame(api, version, body));
        try {
            var replies = new DataInputStream(SOCKETS.get(port).getInputStream());
            var reply = ByteBuffer.wrap(replies.readNBytes(replies.readInt()));
            ResponseHeader.parse(reply, api.responseHeaderVersion(version));
            return show(api.messageType.responseSchemas()[version].read(reply));
        } catch (EOFException closed) {
            SOCKETS.remove(port).close();
            return "closed";
        }
    }

    static byte[] frame(ApiKeys api, short version, Struct body) {
        var header = new RequestHeader(api, version, "wire", 0);
        var frame = ByteBuffer.allocate(4 + header.size() + body.sizeOf());
        var cache = new ObjectSerializationCache();
        frame.putInt(header.data().size(cache, header.headerVersion()) + body.sizeOf());
        header.data().write(new ByteBufferAccessor(frame), cache, header.headerVersion());
        body.writeTo(frame);
        return frame.array();
    }

    private static Object build(Type type, JsonNode value) {
        if (type.isNullable() && (value.isNull() || value.isMissingNode())) {
            return null;
        } else if (type instanceof Schema schema) {
            var struct = new Struct(schema);
            for (var field : schema.fields()) {
                struct.set(field, build(field.def.type, value.path(field.def.name)));
            }
            return struct;
        } else if (type instanceof TaggedFields) {
            return new TreeMap<Integer, Object>();
        } else if (type.isArray()) {
            var items = new ArrayList<>();
            value.forEach(item -> items.add(build(type.arrayElementType().orElseThrow(), item)));
            return items.toArray();
        }
        return switch (type.toString().replaceAll("COMPACT_|NULLABLE_", "")) {
            case "BOOLEAN" -> value.asBoolean();
            case "INT8" -> (byte) value.asInt();
            case "INT16" -> (short) value.asInt();
            case "INT32" -> value.asInt();
            case "INT64" -> value.asLong();
            case "FLOAT64" -> value.asDouble();
            case "STRING" -> value.asText();
            case "UUID" -> value.isTextual() ? Uuid.fromString(value.asText()) : Uuid.ZERO_UUID;
            case "BYTES" -> ByteBuffer.wrap(HexFormat.of().parseHex(value.asText()));
            case "RECORDS" -> batch(value);
            default -> throw new IllegalArgumentException(type.toString());
        };
    }

    private static MemoryRecords batch(JsonNode batch) {
        var builder =
                MemoryRecords.builder(
                        ByteBuffer.allocate(1024),
                        Compression.NONE,
                        0,
                        batch.path("producer_id").asLong(-1),
                        (short) batch.path("producer_epoch").asInt(-1),
                        batch.path("sequence").asInt(-1),
                        batch.path("transactional").asBoolean());
        for (var value : batch.get("values")) {
            builder.append(batch.get("time").asLong(), null, value.asText().getBytes());
        }
        return builder.build();
    }

    private static Object show(Object value) {
        var fields = new TreeMap<String, Object>();
        if (value instanceof Struct struct) {
            for (var field : struct.schema().fields()) {
                fields.put(field.def.name, show(struct.get(field)));
            }
            return fields;
        } else if (value instanceof Map<?, ?> tags) {
            tags.forEach((tag, field) -> fields.put(tag.toString(), show(field)));
            return fields;
        } else if (value instanceof Object[] items) {
            return Arrays.stream(items).map(Wire::show).toList();
        } else if (value instanceof MemoryRecords records) {
            for (var record : records.records()) {
                fields.put(Long.toString(record.offset()), show(record.value()));
            }
            return fields;
        } else if (value instanceof ByteBuffer buffer) {
            var bytes = new byte[buffer.remaining()];
            buffer.get(bytes);
            return HexFormat.of().formatHex(bytes);
        }
        return value instanceof Uuid ? value.toString() : value;
    }
}
