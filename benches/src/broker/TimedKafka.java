// Runs Kafka, and serves on a loopback port a count of every value that some of its request metrics
// have taken. Over JMX they are a decaying sample, and one request's stages cannot be subtracted.
//
// Usage: java TimedKafka.java PORT server.properties
// The page has lines of "follower_fetch MS COUNT", "commit MS COUNT" and "isr_shrinks COUNT".

import com.sun.net.httpserver.HttpServer;
import com.yammer.metrics.core.Histogram;
import com.yammer.metrics.core.Meter;
import com.yammer.metrics.core.Metric;
import com.yammer.metrics.core.MetricName;
import com.yammer.metrics.core.MetricsRegistryListener;
import com.yammer.metrics.stats.Sample;
import com.yammer.metrics.stats.Snapshot;
import java.net.InetSocketAddress;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.LongConsumer;
import org.apache.kafka.server.metrics.KafkaYammerMetrics;

public class TimedKafka implements MetricsRegistryListener {
    private static final String REQUESTS = "kafka.network:type=RequestMetrics,name=";

    private final Map<Long, Long> followerFetches = new ConcurrentHashMap<>();
    private final Map<Long, Long> commits = new ConcurrentHashMap<>();
    // One thread records all of a request's times, and the total last.
    private final ThreadLocal<Long> parkedMs = new ThreadLocal<>();
    private volatile Meter shrinks;

    public static void main(String[] args) throws Exception {
        var timed = new TimedKafka();
        KafkaYammerMetrics.defaultRegistry().addListener(timed);
        var server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0])), 0);
        server.createContext("/metrics", exchange -> {
            byte[] page = timed.page().getBytes();
            exchange.sendResponseHeaders(200, page.length);
            exchange.getResponseBody().write(page);
            exchange.close();
        });
        server.start();
        kafka.Kafka.main(new String[] {args[1]});
    }

    @Override
    public void onMetricAdded(MetricName name, Metric metric) {
        switch (name.getMBeanName()) {
            case REQUESTS + "RemoteTimeMs,request=FetchFollower" -> watch(metric, parkedMs::set);
            case REQUESTS + "TotalTimeMs,request=FetchFollower" ->
                watch(metric, ms -> followerFetches.merge(Math.max(0, ms - parkedMs.get()), 1L, Long::sum));
            case REQUESTS + "RemoteTimeMs,request=Produce" -> watch(metric, ms -> commits.merge(ms, 1L, Long::sum));
            case "kafka.server:type=ReplicaManager,name=IsrShrinksPerSec" -> shrinks = (Meter) metric;
            default -> { }
        }
    }

    @Override
    public void onMetricRemoved(MetricName name) { }

    private String page() {
        var page = new StringBuilder();
        followerFetches.forEach((ms, count) -> page.append("follower_fetch " + ms + " " + count + "\n"));
        commits.forEach((ms, count) -> page.append("commit " + ms + " " + count + "\n"));
        return page + (shrinks == null ? "" : "isr_shrinks " + shrinks.count() + "\n");
    }

    // Takes the place of the histogram's sample, so Kafka does no more work than before.
    private static void watch(Metric histogram, LongConsumer watcher) {
        try {
            var sample = Histogram.class.getDeclaredField("sample");
            sample.setAccessible(true);
            sample.set(histogram, new Sample() {
                public void update(long value) { watcher.accept(value); }
                public void clear() { }
                public int size() { return 0; }
                public Snapshot getSnapshot() { return new Snapshot(new double[0]); }
            });
        } catch (ReflectiveOperationException cause) {
            throw new IllegalStateException("cannot watch this Kafka's histograms", cause);
        }
    }
}
