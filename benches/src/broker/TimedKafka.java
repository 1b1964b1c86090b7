// Runs Kafka, and serves on a loopback port a count of every time that some of its requests have taken.
// The times are Kafka's own. Over JMX they are rounded to 1 ms, sampled, and not told apart by follower.
//
// Usage: java TimedKafka.java PORT server.properties
// The page has lines of "follower_fetch NODE MICROS COUNT", "commit MICROS COUNT" and "isr_shrinks COUNT".

import com.sun.net.httpserver.HttpServer;
import com.yammer.metrics.core.Meter;
import com.yammer.metrics.core.Metric;
import com.yammer.metrics.core.MetricName;
import com.yammer.metrics.core.MetricsRegistryListener;
import java.lang.reflect.Field;
import java.net.InetSocketAddress;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.LinkedBlockingDeque;
import java.util.function.LongConsumer;
import org.apache.kafka.common.requests.FetchRequest;
import org.apache.kafka.common.requests.ProduceRequest;
import org.apache.kafka.network.Request;
import org.apache.kafka.network.Response;
import org.apache.kafka.network.SendResponse;
import org.apache.kafka.server.metrics.KafkaYammerMetrics;

public class TimedKafka implements MetricsRegistryListener {
    private static final Field ANSWERED_NANOS = field(Request.class, "responseCompleteTimeNanos");
    private static final Field ON_SENT = field(Request.class, "recordNetworkThreadTimeCallback");

    private record Fetch(int follower, long micros) { }

    private final Map<Fetch, Long> followerFetches = new ConcurrentHashMap<>();
    private final Map<Long, Long> commits = new ConcurrentHashMap<>();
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
        if (name.getMBeanName().startsWith("kafka.network:type=RequestChannel,name=ResponseQueueSize,processor=")) {
            // The gauge of a network thread that has yet to start, which its lambda has captured.
            watch(read(read(metric, "val$metric"), "arg$1"));
            // The controller's threads and the broker's have the same names, and a name is added only once.
            KafkaYammerMetrics.defaultRegistry().removeMetric(name);
        } else if (name.getMBeanName().equals("kafka.server:type=ReplicaManager,name=IsrShrinksPerSec")) {
            shrinks = (Meter) metric;
        }
    }

    @Override
    public void onMetricRemoved(MetricName name) { }

    private String page() {
        var page = new StringBuilder();
        followerFetches.forEach((it, count) ->
            page.append("follower_fetch " + it.follower + " " + it.micros + " " + count + "\n"));
        commits.forEach((micros, count) -> page.append("commit " + micros + " " + count + "\n"));
        return page + (shrinks == null ? "" : "isr_shrinks " + shrinks.count() + "\n");
    }

    // A network thread takes each response from this queue. Once that is sent, it updates Kafka's metrics
    // and calls the request's callback.
    private void watch(Object processor) {
        var responses = new LinkedBlockingDeque<Response>() {
            @Override
            public Response poll() {
                var response = super.poll();
                if (response instanceof SendResponse) {
                    var request = response.request();
                    LongConsumer counter = nanos -> count(request);
                    var own = (LongConsumer) read(request, ON_SENT);
                    request.setRecordNetworkThreadTimeCallback(own == null ? counter : counter.andThen(own));
                }
                return response;
            }
        };
        try {
            field(processor.getClass(), "responseQueue").set(processor, responses);
        } catch (IllegalAccessException cause) {
            throw unwatchable(cause);
        }
    }

    private void count(Request request) {
        // The metadata quorum's fetches are not a replica's.
        if (request.context().listenerName.value().equals("CONTROLLER")) {
            return;
        }
        // As TotalTimeMs and RemoteTimeMs.
        long total = System.nanoTime() - request.startTimeNanos();
        long parked = Math.max(0, (long) read(request, ANSWERED_NANOS) - request.apiLocalCompleteTimeNanos());
        if (request.body() instanceof FetchRequest fetch && fetch.isFromFollower()) {
            followerFetches.merge(new Fetch(fetch.replicaId(), micros(total - parked)), 1L, Long::sum);
        } else if (request.body() instanceof ProduceRequest) {
            commits.merge(micros(parked), 1L, Long::sum);
        }
    }

    // Rounded down to 10, which keeps the maps small.
    private static long micros(long nanos) {
        return nanos / 10_000 * 10;
    }

    private static Object read(Object owner, String name) {
        return read(owner, field(owner.getClass(), name));
    }

    private static Object read(Object owner, Field field) {
        try {
            return field.get(owner);
        } catch (IllegalAccessException cause) {
            throw unwatchable(cause);
        }
    }

    private static Field field(Class<?> owner, String name) {
        try {
            var field = owner.getDeclaredField(name);
            field.setAccessible(true);
            return field;
        } catch (NoSuchFieldException cause) {
            throw unwatchable(cause);
        }
    }

    private static IllegalStateException unwatchable(Exception cause) {
        return new IllegalStateException("cannot watch this Kafka's requests", cause);
    }
}
