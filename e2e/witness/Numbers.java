import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.BitSet;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;

/** Numbered records, whose loss, doubling or reordering can be counted. */
final class Numbers {
    /** What a committed reader saw. A record is corrupted if its value does not fit its key and partition. */
    public static final class Tally {
        public long records, lost, doubled, reordered, corrupted;
        private final BitSet seen = new BitSet();
        private final Map<Integer, Integer> latest = new HashMap<>();

        private void add(ConsumerRecord<byte[], byte[]> record, int total) {
            records++;
            int number = Integer.parseInt(new String(record.key(), StandardCharsets.UTF_8));
            if (number >= total || !Arrays.equals(record.value(), value(number, record.partition()))) corrupted++;
            if (seen.get(number)) doubled++;
            else if (number < latest.getOrDefault(record.partition(), -1)) reordered++;
            seen.set(number);
            latest.put(record.partition(), number);
        }

        boolean exact() {
            return lost + doubled + reordered + corrupted == 0;
        }

        @Override
        public String toString() {
            return "%d records: %d lost, %d doubled, %d reordered, %d corrupted".formatted(records, lost, doubled, reordered, corrupted);
        }
    }

    private static byte[] value(long number, int partition) {
        return ("{\"order\":" + number + ",\"partition\":" + partition + "}").getBytes(StandardCharsets.UTF_8);
    }

    static long feed(String bootstrap, String topic, int partitions, long from, long to) throws Exception {
        AtomicReference<Exception> failure = new AtomicReference<>();
        try (KafkaProducer<byte[], byte[]> producer = Records.producer(bootstrap, Map.of("linger.ms", 20))) {
            for (long number = from; number < to; number++) {
                int partition = (int) (number % partitions);
                byte[] key = Long.toString(number).getBytes(StandardCharsets.UTF_8);
                producer.send(new ProducerRecord<>(topic, partition, key, value(number, partition)),
                        (metadata, error) -> failure.compareAndSet(null, error));
            }
        }
        if (failure.get() != null) throw failure.get();
        return to - from;
    }

    /** Reads the topic until nothing is missing, or for two minutes. */
    static Tally count(String bootstrap, String topic, int total) throws InterruptedException {
        long deadline = System.nanoTime() + Duration.ofSeconds(120).toNanos();
        while (true) {
            Tally tally = new Tally();
            Records.scan(bootstrap, topic, record -> tally.add(record, total));
            tally.lost = total - tally.seen.get(0, total).cardinality();
            if (tally.lost == 0 || System.nanoTime() > deadline) return tally;
            Thread.sleep(500);
        }
    }
}
