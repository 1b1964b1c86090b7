import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** A group member on Kafka's Java client. support/members.py describes its arguments and output. */
public final class Member implements ConsumerRebalanceListener {
    private static volatile boolean stopping;

    private Member() {}

    private static void stop(Thread main) {
        stopping = true;
        try {
            main.join();
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
    }

    public static void main(String[] args) {
        Map<String, Object> settings = new HashMap<>(Map.of(
                "bootstrap.servers", args[0],
                "group.id", args[2],
                "session.timeout.ms", args[3],
                "heartbeat.interval.ms", "500",
                "auto.commit.interval.ms", "500",
                "auto.offset.reset", "earliest"));
        for (int i = 4; i < args.length; i++) {
            String[] setting = args[i].split("=", 2);
            settings.put(setting[0], setting[1]);
        }
        if ("consumer".equals(settings.get("group.protocol"))) {
            // The broker decides these.
            settings.keySet().removeAll(List.of("session.timeout.ms", "heartbeat.interval.ms"));
        }
        Thread main = Thread.currentThread();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> stop(main)));
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            if (args[1].startsWith("^")) {
                consumer.subscribe(new SubscriptionPattern(args[1]), new Member());
            } else {
                consumer.subscribe(List.of(args[1]), new Member());
            }
            while (!stopping) {
                for (var record : consumer.poll(Duration.ofMillis(500))) {
                    System.out.println("record " + record.partition() + " " + record.offset() + " " + record.value());
                }
            }
        }
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        report("assigned", partitions);
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        report("revoked", partitions);
    }

    private static void report(String event, Collection<TopicPartition> partitions) {
        System.out.println(event + partitions.stream().map(p -> " " + p.partition()).collect(Collectors.joining()));
    }
}
