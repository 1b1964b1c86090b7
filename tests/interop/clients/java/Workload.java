import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The Java client's writer and group reader. support/workload.py describes their commands and lines. */
public final class Workload {
    private static final Duration TICK = Duration.ofMillis(20);

    private Workload() {}

    public static void main(String[] args) throws InterruptedException {
        Map<String, Object> settings = new HashMap<>(Map.of("bootstrap.servers", args[1]));
        Driver.addSettings(settings);
        Future<Void> stop = CompletableFuture.runAsync(Workload::waitForStdinToEnd);
        switch (args[0]) {
            case "write" -> write(settings, args[2], Integer.parseInt(args[3]), args[4], Integer.parseInt(args[5]), stop);
            case "commit" -> commit(settings, args[2], args[4], stop);
            case "share" -> Sharer.run(settings, args[2], args[4], stop);
            case "transact" -> new Transactor(settings, args[2], Integer.parseInt(args[3]), args[4]).run(stop);
            default -> throw new IllegalArgumentException("unknown command " + args[0]);
        }
    }

    private static void write(
            Map<String, Object> settings, String topic, int partitions, String name, int perTick, Future<Void> stop)
            throws InterruptedException {
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (int number = 0; !stop.isDone(); Thread.sleep(TICK.toMillis())) {
                for (int i = 0; i < perTick; i++, number++) {
                    String label = name + ":" + number;
                    String value = label + " " + "0".repeat(80);
                    producer.send(new ProducerRecord<>(topic, number % partitions, null, value), (stored, error) ->
                            System.out.println(error == null
                                    ? "acked " + stored.partition() + " " + stored.offset() + " " + label
                                    : "failed " + label + " " + error));
                }
            }
        }
    }

    /** An error that the client does not retry ends the process. */
    private static void commit(Map<String, Object> settings, String topic, String group, Future<Void> stop) {
        settings.putAll(Map.of("group.id", group, "auto.offset.reset", "earliest", "enable.auto.commit", "false"));
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            while (!stop.isDone()) {
                var records = consumer.poll(TICK);
                for (var record : records) {
                    String label = record.value().split(" ")[0];
                    System.out.println("read " + record.partition() + " " + record.offset() + " " + label);
                }
                if (!records.isEmpty()) {
                    consumer.committed(consumer.assignment()).forEach((partition, stored) -> System.out.println(
                            "fetched " + partition.partition() + " " + (stored == null ? -1 : stored.offset())));
                    consumer.commitSync(records.nextOffsets());
                    records.nextOffsets().forEach((partition, next) ->
                            System.out.println("committed " + partition.partition() + " " + next.offset()));
                }
            }
        }
    }

    private static void waitForStdinToEnd() {
        try {
            System.in.readAllBytes();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
