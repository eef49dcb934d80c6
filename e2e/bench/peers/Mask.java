import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.HexFormat;

/** The `transform` workload with Jackson. Like the VRL program, it passes on fields that it does not know. For one thread. */
final class Mask {
    private final ObjectMapper json = new ObjectMapper();
    private final MessageDigest sha256;

    Mask() {
        try {
            sha256 = MessageDigest.getInstance("SHA-256");
        } catch (NoSuchAlgorithmException missing) {
            throw new IllegalStateException(missing);
        }
    }

    /** Null for an order that is dropped. */
    byte[] apply(byte[] value) {
        try {
            ObjectNode order = (ObjectNode) json.readTree(value);
            if ("test".equals(order.path("status").textValue())) return null;
            order.remove("card");
            byte[] email = order.get("email").textValue().getBytes(StandardCharsets.UTF_8);
            order.put("email", HexFormat.of().formatHex(sha256.digest(email)));
            return json.writeValueAsBytes(order);
        } catch (IOException malformed) {
            throw new UncheckedIOException(malformed);
        }
    }
}
