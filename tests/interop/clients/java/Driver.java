import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** The driver for Kafka's Java client. support/drivers.py describes its commands and line format. */
public final class Driver {
    private Driver() {}

    static void addSettings(Map<String, Object> settings) {
        System.getenv().getOrDefault("DRIVER_SETTINGS", "").lines()
                .map(line -> line.split("=", 2))
                .forEach(pair -> settings.put(pair[0], pair[1]));
    }

    public static void main(String[] args) throws ExecutionException, InterruptedException {
        Map<String, Object> settings = new HashMap<>(Map.of("bootstrap.servers", args[1]));
        addSettings(settings);
        String topic = args[2];
        switch (args[0]) {
            case "produce" -> produce(settings, topic, args[3]);
            case "transact" -> transact(settings, topic);
            case "consume" -> consume(settings, topic, Integer.parseInt(args[3]), Integer.parseInt(args[4]));
            default -> throw new IllegalArgumentException("unknown command " + args[0]);
        }
    }

    private static void produce(Map<String, Object> settings, String topic, String codec)
            throws ExecutionException, InterruptedException {
        if (!codec.equals("default")) {
            settings.put("compression.type", codec);
        }
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            send(producer, readRecords(topic));
        }
    }

    private static void transact(Map<String, Object> settings, String topic)
            throws ExecutionException, InterruptedException {
        settings.put("transactional.id", topic);
        var records = readRecords(topic);
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            producer.initTransactions();
            producer.beginTransaction();
            send(producer, records);
            producer.abortTransaction();
            producer.beginTransaction();
            send(producer, records);
            producer.commitTransaction();
        }
    }

    private static void send(KafkaProducer<byte[], byte[]> producer, List<ProducerRecord<byte[], byte[]>> records)
            throws ExecutionException, InterruptedException {
        List<Future<RecordMetadata>> outcomes = new ArrayList<>();
        records.forEach(record -> outcomes.add(producer.send(record)));
        for (var outcome : outcomes) {
            outcome.get();
        }
    }

    private static void consume(Map<String, Object> settings, String topic, int partitions, int count) {
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            var assignment = IntStream.range(0, partitions).mapToObj(i -> new TopicPartition(topic, i)).toList();
            consumer.assign(assignment);
            consumer.seekToBeginning(assignment);
            var out = new StringBuilder();
            for (int seen = 0; seen < count; ) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    out.append(record.partition()).append(' ').append(record.offset());
                    out.append(encode(record.key())).append(encode(record.value()));
                    for (var header : record.headers()) {
                        out.append(encode(header.key().getBytes(UTF_8))).append(encode(header.value()));
                    }
                    out.append('\n');
                    seen++;
                }
            }
            System.out.print(out);
        }
    }

    private static List<ProducerRecord<byte[], byte[]>> readRecords(String topic) {
        return new BufferedReader(new InputStreamReader(System.in, UTF_8)).lines().map(line -> {
            String[] fields = line.split(" ");
            var record = new ProducerRecord<>(topic, decode(fields[0]), decode(fields[1]));
            for (int i = 2; i < fields.length; i += 2) {
                record.headers().add(new String(decode(fields[i]), UTF_8), decode(fields[i + 1]));
            }
            return record;
        }).toList();
    }

    private static byte[] decode(String field) {
        return field.equals("-") ? null : HexFormat.of().parseHex(field.substring(1));
    }

    private static String encode(byte[] bytes) {
        return bytes == null ? " -" : " x" + HexFormat.of().formatHex(bytes);
    }
}
