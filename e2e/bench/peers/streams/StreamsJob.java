import java.io.FileReader;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Produced;

/** Copies or masks a topic with Kafka Streams. The argument is a file of its configuration and the `job.` properties. */
public final class StreamsJob {
    public static void main(String[] args) throws Exception {
        Properties settings = new Properties();
        settings.load(new FileReader(args[0]));
        StreamsBuilder builder = new StreamsBuilder();
        KStream<byte[], byte[]> orders =
                builder.stream(settings.getProperty("job.source"), Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()));
        if (Boolean.parseBoolean(settings.getProperty("job.masks"))) {
            ThreadLocal<Mask> mask = ThreadLocal.withInitial(Mask::new);
            orders = orders.mapValues(value -> mask.get().apply(value)).filter((key, value) -> value != null);
        }
        // A record is placed by its key's hash, which is also how the input is placed.
        orders.to(settings.getProperty("job.target"), Produced.with(Serdes.ByteArray(), Serdes.ByteArray()));
        KafkaStreams streams = new KafkaStreams(builder.build(), settings);
        streams.setStateListener((state, before) -> {
            if (state == KafkaStreams.State.ERROR) Runtime.getRuntime().halt(1);
        });
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }
}
