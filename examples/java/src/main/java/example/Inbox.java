package example;

import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** One effect per event. This wrapper owns the transaction; the decisions are made by the inbox's SQL functions. */
final class Inbox {
    record Message(Map<String, String> headers, byte[] payload) {
        private static final List<String> NATIVE = List.of(
                "event-type", "aggregate-type", "aggregate-id", "schema-version",
                "sequence", "content-type", "created-at");

        /**
         * A message in any of the relay's formats, with its event type and aggregate under their native names. The
         * format is recognised first, because an event's own header may have the name of another format's.
         */
        static Message decode(Map<String, String> sent, String key, byte[] payload) {
            Map<String, String> headers = new HashMap<>(sent);
            String eventId = sent.getOrDefault("idempotency-key", "");
            if (eventId.equals(sent.get("ce_id")) && sent.containsKey("ce_aggregatetype")) {
                headers.put("event-type", sent.getOrDefault("ce_type", ""));
                headers.put("aggregate-type", sent.get("ce_aggregatetype"));
                headers.put("aggregate-id", sent.getOrDefault("ce_subject", ""));
            } else if (sent.containsKey("id") && !sent.keySet().containsAll(NATIVE)) {
                // Debezium's format names the aggregate in the key, unless that is the event ID.
                headers.put("aggregate-type", "");
                headers.put("aggregate-id", key.equals(eventId) ? sent.getOrDefault("aggregate-id", "") : key);
            }
            return new Message(headers, payload);
        }

        /** A header as PostgreSQL can store it, or "" if there is none. */
        String header(String name) {
            return headers.getOrDefault(name, "").replace('\0', '\ufffd');
        }
    }

    /** A handler makes its changes through the connection that it is given, and never commits or rolls back. */
    interface Handler {
        void handle(Connection db, Message message) throws Exception;
    }

    private static final Logger LOG = LoggerFactory.getLogger(Inbox.class);
    private static final ObjectMapper JSON = new ObjectMapper();

    private final Connection db;
    private final String consumer;
    private final Handler handler;

    /** The connection is for this inbox alone. */
    Inbox(Connection db, String consumer, Handler handler) throws SQLException {
        db.setAutoCommit(false);
        this.db = db;
        this.consumer = consumer;
        this.handler = handler;
    }

    /** Handles a message, drops it as a repeat, or stores it for later. Acknowledge it only if this returns. */
    void process(Message message) throws IOException, SQLException {
        if (message.header("idempotency-key").isEmpty()) {
            fail(message, "the message has no idempotency-key header");
            return;
        }
        if (!value("SELECT inbox.receive(?, ?, ?, ?, ?, ?)", message).equals("run")) {
            db.commit();
            return;
        }
        try {
            handler.handle(db, message);
            // Throws if the handler swallowed an SQL error, after which COMMIT would silently roll back.
            Database.execute(db, "SELECT 1");
            db.commit();
        } catch (Exception error) {
            db.rollback();
            // Not the error's text, which may quote the payload.
            String name = error.getClass().getName();
            fail(message, error instanceof SQLException sql ? "SQLSTATE " + sql.getSQLState() : name);
        }
    }

    /** Processes the stored messages whose turn has come. Call it about once a second. */
    void retryDue() throws IOException, SQLException {
        List<Message> due = new ArrayList<>();
        try (PreparedStatement statement = db.prepareStatement("SELECT headers, payload FROM inbox.due(?)")) {
            statement.setString(1, consumer);
            ResultSet rows = statement.executeQuery();
            while (rows.next()) {
                due.add(new Message(JSON.readValue(rows.getString(1), new TypeReference<>() {}), rows.getBytes(2)));
            }
        }
        db.commit();
        for (Message message : due) {
            process(message);
        }
    }

    private void fail(Message message, String reason) throws IOException, SQLException {
        String status = value("SELECT inbox.fail(?, ?, ?, ?, ?, ?, ?)", message, reason);
        db.commit();
        String quotedId = JSON.writeValueAsString(message.header("idempotency-key"));
        LOG.warn("event {} failed ({}): {}", quotedId, status, reason);
    }

    private String value(String sql, Message message, String... more) throws IOException, SQLException {
        List<Object> arguments = new ArrayList<>(Arrays.asList(
                consumer,
                message.header("idempotency-key"),
                message.header("aggregate-type"),
                message.header("aggregate-id"),
                JSON.writeValueAsString(message.headers()),
                message.payload()));
        Collections.addAll(arguments, more);
        return Database.value(db, sql, arguments.toArray());
    }
}
