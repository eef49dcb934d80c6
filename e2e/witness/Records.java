import com.fasterxml.jackson.databind.JsonNode;
import java.io.BufferedOutputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.UUID;
import java.util.concurrent.Future;
import java.util.function.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Writes and reads whole records. In JSON, bytes are base64 and null stays null. */
final class Records {
    record Header(String name, byte[] value) {}

    record Whole(int partition, long offset, long timestamp, byte[] key, byte[] value, List<Header> headers) {}

    static KafkaProducer<byte[], byte[]> producer(String bootstrap, Map<String, Object> extra) {
        Map<String, Object> config = new HashMap<>(extra);
        config.put("bootstrap.servers", bootstrap);
        config.putIfAbsent("compression.type", "lz4");
        config.put("max.request.size", 32 << 20);
        // A new partition can refuse the first request and accept the second, which would reorder them.
        config.put("max.in.flight.requests.per.connection", 1);
        return new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer());
    }

    /**
     * The request's "transaction" is absent, "commit" or "abort". With "batchBytes", batches are filled to that size. The request
     * under "meanwhile" is carried out before the transaction ends.
     */
    static int produce(String bootstrap, String topic, JsonNode request) throws Exception {
        String transaction = request.path("transaction").asText("");
        Map<String, Object> config = new HashMap<>();
        if (request.has("compression")) config.put("compression.type", request.get("compression").asText());
        if (request.has("batchBytes")) config.putAll(Map.of("batch.size", request.get("batchBytes").asInt(), "linger.ms", 60_000));
        if (!transaction.isEmpty()) config.put("transactional.id", "witness-" + UUID.randomUUID());
        try (KafkaProducer<byte[], byte[]> producer = producer(bootstrap, config)) {
            if (!transaction.isEmpty()) {
                producer.initTransactions();
                producer.beginTransaction();
            }
            List<Future<RecordMetadata>> sent = new ArrayList<>();
            for (JsonNode record : request.get("records")) sent.add(producer.send(parse(topic, record)));
            producer.flush();
            for (Future<RecordMetadata> one : sent) one.get();
            if (request.has("meanwhile")) produce(bootstrap, topic, request.get("meanwhile"));
            if (transaction.equals("commit")) producer.commitTransaction();
            if (transaction.equals("abort")) producer.abortTransaction();
            return sent.size();
        }
    }

    private static ProducerRecord<byte[], byte[]> parse(String topic, JsonNode record) throws IOException {
        ProducerRecord<byte[], byte[]> parsed = new ProducerRecord<>(topic,
                record.hasNonNull("partition") ? record.get("partition").asInt() : null,
                record.hasNonNull("timestamp") ? record.get("timestamp").asLong() : null,
                record.path("key").binaryValue(), record.path("value").binaryValue());
        for (JsonNode header : record.path("headers")) {
            parsed.headers().add(header.get("name").asText(), header.path("value").binaryValue());
        }
        return parsed;
    }

    static List<Whole> read(String bootstrap, String topic) {
        List<Whole> all = new ArrayList<>();
        scan(bootstrap, topic, record -> {
            List<Header> headers = new ArrayList<>();
            record.headers().forEach(header -> headers.add(new Header(header.key(), header.value())));
            all.add(new Whole(record.partition(), record.offset(), record.timestamp(), record.key(), record.value(), headers));
        });
        return all;
    }

    /** Writes a line for each committed record, with its partition, timestamp and value. */
    static boolean dump(String bootstrap, String topic, String file) throws IOException {
        try (PrintStream out = new PrintStream(new BufferedOutputStream(new FileOutputStream(file)))) {
            scan(bootstrap, topic, record -> {
                out.print(record.partition() + " " + record.timestamp() + " ");
                if (record.value() != null) out.writeBytes(record.value());
                out.write('\n');
            });
            if (out.checkError()) throw new IOException("cannot write " + file);
            return true;
        }
    }

    /** Joins a group, reads that many records, commits and leaves. Gives their values in the order of partition and offset. */
    static List<byte[]> consume(String bootstrap, String topic, String group, int count) {
        Map<String, Object> config = Map.of("bootstrap.servers", bootstrap, "isolation.level", "read_committed", "group.id", group,
                "fetch.max.wait.ms", 20, "max.poll.records", 1, "enable.auto.commit", false, "auto.offset.reset", "earliest");
        try (KafkaConsumer<byte[], byte[]> consumer =
                new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.subscribe(List.of(topic));
            Map<Integer, List<byte[]>> values = new TreeMap<>();
            long deadline = System.nanoTime() + Duration.ofSeconds(60).toNanos();
            for (int left = count; left > 0; ) {
                if (System.nanoTime() > deadline) throw new IllegalStateException(group + " lacks " + left + " records of " + topic);
                for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofMillis(50))) {
                    values.computeIfAbsent(record.partition(), partition -> new ArrayList<>()).add(record.value());
                    left--;
                }
            }
            consumer.commitSync();
            return values.values().stream().flatMap(List::stream).toList();
        }
    }

    /** Visits every committed record up to the topic's present end. A missing topic has none. */
    static void scan(String bootstrap, String topic, Consumer<ConsumerRecord<byte[], byte[]>> visit) {
        Map<String, Object> config = Map.of("bootstrap.servers", bootstrap, "isolation.level", "read_committed",
                "fetch.max.wait.ms", 20, "max.poll.records", 10_000, "allow.auto.create.topics", false);
        try (KafkaConsumer<byte[], byte[]> consumer =
                new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            List<TopicPartition> partitions =
                    consumer.partitionsFor(topic).stream().map(info -> new TopicPartition(topic, info.partition())).toList();
            if (partitions.isEmpty()) return;
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
            long deadline = System.nanoTime() + Duration.ofSeconds(120).toNanos();
            while (partitions.stream().anyMatch(partition -> consumer.position(partition) < ends.get(partition))) {
                if (System.nanoTime() > deadline) throw new IllegalStateException("could not read " + topic + " to its end");
                consumer.poll(Duration.ofMillis(50)).forEach(visit);
            }
        }
    }
}
