import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.UUID;
import org.apache.kafka.common.utils.Utils;

/** The input: JSON orders of about 473 bytes. An order depends only on its id and the number of lanes. */
final class Orders {
    private static final String[] FIRST = ("Ada Alan Amara Bjorn Carmen Chen Dmitri Elena Farid Grace Hiro Ingrid Jamal Kavya "
            + "Liam Maria Nadia Omar Priya Quentin Rosa Sven Tariq Uma Victor Wei Ximena Yusuf Zoe").split(" ");
    private static final String[] LAST = ("Abara Berg Costa Dubois Eriksen Fischer Garcia Haddad Ivanova Jones Kim Lopez Moreau "
            + "Nakamura Okafor Patel Quinn Rossi Silva Tanaka Ueda Varga Wang Yilmaz Zhang").split(" ");
    private static final String[] CITIES = ("Amsterdam Austin Berlin Bristol Chicago Denver Dublin Hamburg Krakow Leeds Lisbon "
            + "Lyon Madrid Milan Munich Osaka Oslo Porto Seattle Toronto Vienna Zurich").split(" ");
    private static final String[] COUNTRIES = "US US US DE DE GB FR JP CA ES IT NL".split(" ");
    private static final String[] DOMAINS = "example.com example.org example.net mail.example".split(" ");
    /** One order in ten is a test, which `transform` drops. */
    private static final String[] STATUSES = "paid paid paid paid paid shipped shipped pending refunded test".split(" ");
    private static final String[] CURRENCIES = "USD USD EUR EUR GBP JPY".split(" ");
    private static final String[] CHANNELS = "web web app store".split(" ");
    private static final long CREATED_FROM_MILLIS = Instant.parse("2026-01-01T00:00:00Z").toEpochMilli();
    /** Recent, or retention would delete the records. */
    private static final long STAMPED_FROM_MILLIS = System.currentTimeMillis() - 86_400_000;
    private static final int CUSTOMERS = 200_000;

    record Order(byte[] key, long timestamp, byte[] value) {}

    private final List<List<Integer>> customers = new ArrayList<>();

    /** A lane's keys are those that Kafka's partitioner puts there, so a mover may keep the partition or hash the key. */
    Orders(int lanes) {
        for (int lane = 0; lane < lanes; lane++) customers.add(new ArrayList<>());
        for (int customer = 0; customer < CUSTOMERS; customer++) {
            customers.get(Utils.toPositive(Utils.murmur2(bytes(key(customer)))) % lanes).add(customer);
        }
    }

    /** If `masks`, what `transform` must make of the order, which is null for one that it drops. */
    Order make(long id, boolean masks) {
        SplittableRandom random = new SplittableRandom(id);
        List<Integer> candidates = customers.get((int) (id % customers.size()));
        int customer = candidates.get(random.nextInt(candidates.size()));
        String status = pick(random, STATUSES);
        if (masks && status.equals("test")) return null;

        SplittableRandom person = new SplittableRandom(~customer);
        String first = pick(person, FIRST), last = pick(person, LAST);
        String email = first + "." + last + person.nextInt(100) + "@" + pick(person, DOMAINS);
        long card = person.nextLong(4_000_000_000_000_000L, 5_000_000_000_000_000L);
        StringBuilder json = new StringBuilder(640).append("{\"id\":").append(id)
                .append(",\"reference\":\"").append(new UUID(random.nextLong(), random.nextLong()))
                .append("\",\"created\":\"").append(Instant.ofEpochMilli(CREATED_FROM_MILLIS + id * 7))
                .append("\",\"status\":\"").append(status)
                .append("\",\"channel\":\"").append(pick(random, CHANNELS))
                .append("\",\"customer\":\"").append(key(customer))
                .append("\",\"name\":\"").append(first).append(' ').append(last)
                .append("\",\"email\":\"").append(masks ? Digest.sha256(bytes(email)) : email);
        if (!masks) json.append("\",\"card\":\"").append(card);
        json.append("\",\"shipping\":{\"street\":\"").append(person.nextInt(1, 400)).append(' ').append(pick(person, LAST))
                .append(" Ave\",\"city\":\"").append(pick(person, CITIES))
                .append("\",\"zip\":\"").append(person.nextInt(10_000, 100_000))
                .append("\",\"country\":\"").append(pick(person, COUNTRIES)).append("\"},\"items\":[");
        int cents = 0;
        for (int left = random.nextInt(1, 4); left > 0; left--) {
            int product = random.nextInt(5000), quantity = random.nextInt(1, 5), price = 199 + product * 37 % 200 * 100;
            cents += quantity * price;
            json.append("{\"sku\":\"SKU-").append(10_000 + product).append("\",\"quantity\":").append(quantity)
                    .append(",\"cents\":").append(price).append(left > 1 ? "}," : "}");
        }
        json.append("],\"total\":").append(cents / 100).append('.').append(cents / 10 % 10).append(cents % 10)
                .append(",\"currency\":\"").append(pick(person, CURRENCIES))
                .append("\",\"gift\":").append(random.nextInt(20) == 0).append('}');
        return new Order(bytes(key(customer)), STAMPED_FROM_MILLIS + id / 100, bytes(json.toString()));
    }

    private static String key(int customer) {
        return "c-" + (1_000_000 + customer);
    }

    private static String pick(SplittableRandom random, String[] choices) {
        return choices[random.nextInt(choices.length)];
    }

    private static byte[] bytes(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }
}
