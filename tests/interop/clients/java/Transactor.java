import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.InvalidProducerEpochException;
import org.apache.kafka.common.errors.ProducerFencedException;
import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.errors.TransactionAbortableException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The Java client's transactional writer. support/transactions.py describes its lines. */
final class Transactor {
    private static final int RECORDS = 4;
    private static final Duration PAUSE = Duration.ofMillis(100);

    private final Map<String, Object> settings;
    private final String topic;
    private final int partitions;
    private final String name;
    private int begun;

    Transactor(Map<String, Object> settings, String topic, int partitions, String name) {
        this.settings = new HashMap<>(settings);
        this.settings.putAll(Map.of("transactional.id", name, "group.id", name, "enable.auto.commit", "false"));
        this.settings.putAll(Map.of("retry.backoff.ms", "20", "retry.backoff.max.ms", "200"));
        this.topic = topic;
        this.partitions = partitions;
        this.name = name;
    }

    /** After any error, a new producer fences the last and so settles its transaction. */
    void run(Future<Void> stop) throws InterruptedException {
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            while (true) {
                var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
                try {
                    producer.initTransactions();
                    while (!stop.isDone()) {
                        // Often enough to see every offset.
                        printStableOffsets(consumer);
                        Thread.sleep(PAUSE.toMillis());
                        for (int i = 0; i < partitions / 2; i++) {
                            transact(producer, consumer, begun++);
                        }
                    }
                    printStableOffsets(consumer);
                    return;
                } catch (KafkaException error) {
                    error.printStackTrace();
                    if (!isUsual(error)) {
                        System.out.println("failed " + error + " " + error.getCause());
                    }
                } finally {
                    producer.close(Duration.ZERO);
                }
            }
        }
    }

    private void transact(KafkaProducer<String, String> producer, KafkaConsumer<?, ?> consumer, int number) {
        int first = number * RECORDS;
        int end = first + RECORDS;
        System.out.println("begin " + first + " " + end + " " + number % partitions);
        producer.beginTransaction();
        for (int it = first; it < end; it++) {
            producer.send(new ProducerRecord<>(topic, it % partitions, null, name + ":" + it + " " + "0".repeat(80)));
        }
        var offsets = Map.of(new TopicPartition(topic, number % partitions), new OffsetAndMetadata(end));
        producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
        if (number % 4 == 3) {
            // Every other abort comes while records may be on their way.
            if (number % 8 == 3) {
                producer.flush();
            }
            producer.abortTransaction();
            System.out.println("aborted");
        } else {
            System.out.println("committing");
            producer.commitTransaction();
            System.out.println("committed");
        }
    }

    private void printStableOffsets(KafkaConsumer<?, ?> consumer) {
        consumer.commitSync(Map.of(new TopicPartition(topic, partitions), new OffsetAndMetadata(0)));
        var all = IntStream.range(0, partitions).mapToObj(it -> new TopicPartition(topic, it));
        consumer.committed(all.collect(Collectors.toSet())).forEach((partition, stored) ->
                System.out.println("fetched " + partition.partition() + " " + (stored == null ? -1 : stored.offset())));
    }

    /** Whether a fault or fencing explains it. */
    private static boolean isUsual(Throwable error) {
        return error instanceof RetriableException
                || error instanceof ProducerFencedException
                || error instanceof InvalidProducerEpochException
                || error instanceof TransactionAbortableException
                || error.getCause() != null && isUsual(error.getCause());
    }
}
