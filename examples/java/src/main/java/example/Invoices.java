package example;

import static com.fasterxml.jackson.databind.DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.sql.Connection;
import java.sql.SQLException;

/** The business logic, which knows nothing of brokers or repeats. */
final class Invoices {
    record OrderPlaced(Integer total) {}

    // Producers may add fields.
    private static final ObjectMapper JSON = new ObjectMapper().disable(FAIL_ON_UNKNOWN_PROPERTIES);

    private Invoices() {}

    static void handle(Connection db, Inbox.Message message) throws IOException, SQLException {
        String orderId = message.header("aggregate-id");
        switch (message.header("event-type")) {
            case "order.placed" -> {
                OrderPlaced order = JSON.readValue(message.payload(), OrderPlaced.class);
                Database.execute(db, "INSERT INTO invoices (order_id, total) VALUES (?, ?)", orderId, order.total());
            }
            case "order.cancelled" ->
                Database.execute(db, "UPDATE invoices SET cancelled = true WHERE order_id = ?", orderId);
            case "" -> throw new IllegalArgumentException("the message has no event type");
            default -> {}
        }
    }
}
