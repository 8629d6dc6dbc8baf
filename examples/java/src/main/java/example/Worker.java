package example;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** The consumer: a member of a Kafka consumer group. */
public final class Worker {
    private static final String CONSUMER = System.getenv().getOrDefault("CONSUMER", "billing");
    private static final String TOPIC = System.getenv().getOrDefault("TOPIC", "outbox.order");

    private Worker() {}

    public static void main(String[] args) throws IOException, SQLException {
        var stopping = new AtomicBoolean();
        var stopped = new CompletableFuture<Void>();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            stopping.set(true);
            stopped.join();
        }));

        try (Connection db = Database.connect(); KafkaConsumer<byte[], byte[]> kafka = openConsumer()) {
            var inbox = new Inbox(db, CONSUMER, Invoices::handle);
            kafka.subscribe(List.of(TOPIC));
            while (!stopping.get()) {
                for (ConsumerRecord<byte[], byte[]> record : kafka.poll(Duration.ofSeconds(1))) {
                    inbox.process(decode(record));
                }
                // Reached only when every record is handled or stored. A commit that fails just causes repeats.
                kafka.commitAsync();
                inbox.retryDue();
            }
        } finally {
            stopped.complete(null);
        }
    }

    private static KafkaConsumer<byte[], byte[]> openConsumer() {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", Objects.requireNonNull(System.getenv("KAFKA_BROKERS"), "set KAFKA_BROKERS"),
                "group.id", CONSUMER,
                // The default would skip whatever was published before the group's first start.
                "auto.offset.reset", "earliest",
                // The default would commit unprocessed records when the consumer closes after an error.
                "enable.auto.commit", false,
                // How long a crashed member keeps its partitions.
                "session.timeout.ms", 10_000,
                "max.poll.records", 100);
        return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    private static Inbox.Message decode(ConsumerRecord<byte[], byte[]> record) {
        Map<String, String> headers = new HashMap<>();
        for (Header header : record.headers()) {
            headers.put(header.key(), text(header.value()));
        }
        return Inbox.Message.decode(headers, text(record.key()), record.value());
    }

    private static String text(byte[] bytes) {
        return bytes == null ? "" : new String(bytes, UTF_8);
    }
}
