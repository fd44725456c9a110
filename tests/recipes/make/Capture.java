import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Date;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.SchemaBuilder;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.data.Timestamp;
import org.apache.kafka.connect.json.JsonConverter;

/** Writes connect.jsonl with Kafka Connect's JsonConverter, then debezium.jsonl until it is stopped. */
public final class Capture {
    public static void main(String[] arguments) throws Exception {
        convertRows();
        captureChanges();
    }

    private static void convertRows() throws Exception {
        Schema schema = SchemaBuilder.struct().field("url", Schema.STRING_SCHEMA).field("fetched_at", Timestamp.SCHEMA)
            .field("title", Schema.OPTIONAL_STRING_SCHEMA).field("body", Schema.STRING_SCHEMA).build();
        Struct newer = new Struct(schema).put("url", "https://example.com/tides").put("title", "Tides")
            .put("fetched_at", new Date(1709636400250L)).put("body", "High tide is at 12:40.");
        Struct older = new Struct(schema).put("url", "https://example.com/tides")
            .put("fetched_at", new Date(1709550000000L)).put("body", "High tide is at noon.");
        JsonConverter converter = new JsonConverter();
        converter.configure(Map.of("schemas.enable", "true"), false);
        try (PrintStream out = new PrintStream("connect.jsonl")) {
            for (Struct row : new Struct[] {newer, older}) {
                out.writeBytes(converter.fromConnectData("pages", schema, row));
                out.println();
            }
        }
    }

    private static void captureChanges() throws Exception {
        Properties settings = new Properties();
        settings.load(Files.newBufferedReader(Path.of("debezium.properties")));
        PrintStream out = new PrintStream("debezium.jsonl", StandardCharsets.UTF_8);
        // A tombstone is printed as `null`, as Kafka's console consumer prints it.
        DebeziumEngine.create(Json.class).using(settings).notifying(event -> out.println(event.value())).build().run();
    }
}
