import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Produced;

/**
 * A Kafka Streams word count, which runs until it is killed: {@code WordCount INPUT OUTPUT HOLDS [KEY=VALUE]...}
 *
 * <p>While the directory HOLDS has a file named as a word, it stops after sending that word's count, so that the
 * transaction stays open.
 */
public final class WordCount {
    private WordCount() {}

    public static void main(String[] args) {
        var settings = new Properties();
        for (String setting : List.of(args).subList(3, args.length)) {
            String[] pair = setting.split("=", 2);
            settings.put(pair[0], pair[1]);
        }
        var text = Serdes.String();
        var builder = new StreamsBuilder();
        var counts = builder.stream(args[0], Consumed.with(text, text))
                .flatMapValues(line -> List.of(line.split(" ")))
                .groupBy((key, word) -> word, Grouped.with(text, text))
                .count()
                .toStream()
                .mapValues(count -> Long.toString(count));
        counts.to(args[1], Produced.with(text, text));
        counts.foreach((word, count) -> waitWhileExists(Path.of(args[2], word)));

        var streams = new KafkaStreams(builder.build(), settings);
        streams.setUncaughtExceptionHandler(error -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
            return null;
        });
        streams.start();
    }

    private static void waitWhileExists(Path file) {
        while (Files.exists(file)) {
            LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(5));
        }
    }
}
