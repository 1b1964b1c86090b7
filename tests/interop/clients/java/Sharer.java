import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.serialization.StringDeserializer;

/** The Java client as a member of a share group. support/shares.py describes its lines. */
final class Sharer {
    private Sharer() {}

    static void run(Map<String, Object> settings, String topic, String group, Future<Void> stop) {
        settings.putAll(Map.of("group.id", group, "share.acknowledgement.mode", "explicit"));
        try (var consumer = new KafkaShareConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            while (!stop.isDone()) {
                var accepted = new ArrayList<ConsumerRecord<String, String>>();
                for (var record : consumer.poll(Duration.ofMillis(200))) {
                    boolean isReleased = record.offset() % 10 == 0 && record.deliveryCount().orElseThrow() == 1;
                    print(isReleased ? "held" : "took", record);
                    consumer.acknowledge(record, isReleased ? AcknowledgeType.RELEASE : AcknowledgeType.ACCEPT);
                    if (!isReleased) {
                        accepted.add(record);
                    }
                }
                try {
                    consumer.commitSync(Duration.ofSeconds(10)).forEach((partition, error) -> accepted.stream()
                            .filter(record -> error.isEmpty() && record.partition() == partition.partition())
                            .forEach(record -> print("accepted", record)));
                } catch (TimeoutException unconfirmed) {
                    // The whole cluster can be down for longer.
                    System.err.println(unconfirmed);
                }
            }
        }
    }

    private static void print(String event, ConsumerRecord<String, String> record) {
        System.out.println(event + " " + record.partition() + " " + record.offset() + " "
                + record.deliveryCount().orElseThrow() + " " + System.currentTimeMillis());
    }
}
