import com.github.luben.zstd.ZstdOutputStreamNoFinalizer;
import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import org.apache.flink.api.common.serialization.BulkWriter;
import org.apache.flink.core.fs.FSDataOutputStream;

/** Writes each value on a line, unparsed, through native zstd at its default level. */
final class ZstdLines implements BulkWriter<FlinkJob.Message> {
    private final OutputStream lines;

    ZstdLines(FSDataOutputStream file) throws IOException {
        OutputStream keptOpen = new BufferedOutputStream(file) {
            @Override
            public void close() throws IOException {
                // The sink closes the file itself.
                flush();
            }
        };
        lines = new BufferedOutputStream(new ZstdOutputStreamNoFinalizer(keptOpen), 128 * 1024);
    }

    @Override
    public void addElement(FlinkJob.Message message) throws IOException {
        lines.write(message.value);
        lines.write('\n');
    }

    @Override
    public void flush() throws IOException {
        lines.flush();
    }

    @Override
    public void finish() throws IOException {
        lines.close();
    }
}
