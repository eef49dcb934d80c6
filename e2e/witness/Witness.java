import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.Map;

/**
 * Feeds and reads Kafka with Apache's Java client, so that what judges Penstock shares no code with it.
 *
 * <pre>
 * witness feed TOPIC PARTITIONS FROM TO   writes the numbers FROM to TO - 1, creating the topic if need be
 * witness count TOPIC TOTAL               waits for the numbers 0 to TOTAL - 1; fails unless each came once, in order
 * witness serve                           prints a port, then answers one JSON request a line there (for the tests)
 * </pre>
 */
public final class Witness {
    static final ObjectMapper JSON = new ObjectMapper();

    public static void main(String[] args) throws Exception {
        String bootstrap = System.getenv("KAFKA_BOOTSTRAP");
        switch (args.length == 0 ? "" : args[0]) {
            case "feed" -> {
                int partitions = Integer.parseInt(args[2]);
                Topics.ensure(bootstrap, args[1], partitions);
                Numbers.feed(bootstrap, args[1], partitions, Long.parseLong(args[3]), Long.parseLong(args[4]));
            }
            case "count" -> {
                Numbers.Tally tally = Numbers.count(bootstrap, args[1], Integer.parseInt(args[2]));
                System.out.println(tally);
                System.exit(tally.exact() ? 0 : 1);
            }
            case "serve" -> serve();
            default -> {
                System.err.println("usage: witness feed TOPIC PARTITIONS FROM TO | count TOPIC TOTAL | serve");
                System.exit(2);
            }
        }
    }

    private static void serve() throws IOException {
        ServerSocket server = new ServerSocket(0, 50, InetAddress.getLoopbackAddress());
        System.out.println(server.getLocalPort());
        new Thread(() -> {
            while (true) {
                try {
                    Socket socket = server.accept();
                    new Thread(() -> converse(socket)).start();
                } catch (IOException closed) {
                    return;
                }
            }
        }).start();
        // Standard input closes when the tests end, however they end.
        System.in.readAllBytes();
        System.exit(0);
    }

    private static void converse(Socket socket) {
        try (socket) {
            BufferedReader in = new BufferedReader(new InputStreamReader(socket.getInputStream(), StandardCharsets.UTF_8));
            PrintStream out = new PrintStream(socket.getOutputStream(), true, StandardCharsets.UTF_8);
            Map<String, Object> reply;
            try {
                reply = Collections.singletonMap("ok", answer(JSON.readTree(in.readLine())));
            } catch (Exception failure) {
                reply = Map.of("error", failure.toString());
            }
            out.println(JSON.writeValueAsString(reply));
        } catch (IOException gone) {
            System.err.println("witness: " + gone);
        }
    }

    private static Object answer(JsonNode request) throws Exception {
        String bootstrap = request.path("bootstrap").asText();
        String topic = request.path("topic").asText();
        return switch (request.path("verb").asText()) {
            case "produce" -> Records.produce(bootstrap, topic, request);
            case "read" -> Records.read(bootstrap, topic);
            case "consume" -> Records.consume(bootstrap, topic, request.get("group").asText(), request.get("count").asInt());
            case "dump" -> Records.dump(bootstrap, topic, request.get("file").asText());
            case "inSync" -> Replicas.inSync(bootstrap);
            case "moveLeaders" -> Replicas.moveLeaders(bootstrap);
            case "feed" -> Numbers.feed(bootstrap, topic, request.get("partitions").asInt(), request.get("from").asLong(),
                    request.get("to").asLong());
            case "count" -> Numbers.count(bootstrap, topic, request.get("total").asInt());
            default -> Topics.administer(bootstrap, topic, request);
        };
    }
}
