import java.util.Arrays;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;

/** Waits for a broker and creates topics on it. The arguments are the broker's address and the topics' names. */
public final class CreateTopics {
    private static final int PARTITIONS = 2;

    private CreateTopics() {
    }

    public static void main(String[] args) throws Exception {
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", args[0]))) {
            var topics = Arrays.stream(args).skip(1).map(name -> new NewTopic(name, PARTITIONS, (short) 1)).toList();
            admin.createTopics(topics).all().get();
        }
    }
}
