import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.time.temporal.Temporal;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.stream.Collectors;
import org.apache.iceberg.DataFile;
import org.apache.iceberg.FileFormat;
import org.apache.iceberg.FileScanTask;
import org.apache.iceberg.MetadataColumns;
import org.apache.iceberg.StructLike;
import org.apache.iceberg.Table;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.GenericFileWriterFactory;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.data.parquet.GenericParquetReaders;
import org.apache.iceberg.deletes.PositionDelete;
import org.apache.iceberg.encryption.EncryptedOutputFile;
import org.apache.iceberg.io.OutputFileFactory;
import org.apache.iceberg.parquet.Parquet;
import org.apache.iceberg.rest.RESTCatalog;
import org.apache.iceberg.util.ByteBuffers;

/** What another engine does to a table, with Iceberg's Java library: Engine read|lineage|delete|maintain TABLE */
public class Engine {
  public static void main(String[] arguments) throws Exception {
    try (var catalog = new RESTCatalog()) {
      catalog.initialize("lab", Catalog.withStorage(Map.of("uri", System.getenv("ICEBERG_CATALOG_URL"))));
      Table table = catalog.loadTable(TableIdentifier.parse(arguments[1]));
      switch (arguments[0]) {
        case "read" -> print(IcebergGenerics.read(table));
        case "lineage" -> print(IcebergGenerics.read(table).project(MetadataColumns.schemaWithRowLineage(table.schema())));
        case "delete" -> deleteOneRow(table);
        case "maintain" -> maintain(table);
        default -> throw new IllegalArgumentException(arguments[0]);
      }
    }
    System.exit(0);
  }

  /** A row on each line, as JSON. */
  static void print(IcebergGenerics.ScanBuilder scan) throws IOException {
    var mapper = new ObjectMapper();
    var text = new StringBuilder();
    try (var rows = scan.build()) {
      for (Record row : rows) text.append(mapper.writeValueAsString(plain(row))).append('\n');
    }
    System.out.write(text.toString().getBytes("UTF-8"));
    System.out.flush();
  }

  static Object plain(Object value) {
    var fields = new LinkedHashMap<String, Object>();
    if (value instanceof Record record) {
      record.struct().fields().forEach(field -> fields.put(field.name(), plain(record.getField(field.name()))));
      return fields;
    }
    if (value instanceof Map<?, ?> map) {
      map.forEach((key, item) -> fields.put(key.toString(), plain(item)));
      return fields;
    }
    if (value instanceof List<?> list) return list.stream().map(Engine::plain).toList();
    if (value instanceof ByteBuffer bytes) return plain(ByteBuffers.toByteArray(bytes));
    if (value instanceof byte[] bytes) return HexFormat.of().formatHex(bytes);
    if (value instanceof BigDecimal decimal) return decimal.toPlainString();
    return value instanceof Temporal || value instanceof UUID ? value.toString() : value;
  }

  static List<FileScanTask> files(Table table) throws IOException {
    var tasks = new ArrayList<FileScanTask>();
    try (var planned = table.newScan().planFiles()) {
      planned.forEach(tasks::add);
    }
    return tasks;
  }

  static EncryptedOutputFile newFile(Table table, DataFile beside) {
    var names = OutputFileFactory.builderFor(table, 0, 0).format(FileFormat.PARQUET).build();
    var spec = table.specs().get(beside.specId());
    return spec.isPartitioned() ? names.newOutputFile(spec, beside.partition()) : names.newOutputFile();
  }

  /** Writes a position delete, and prints the file that it is against. */
  static void deleteOneRow(Table table) throws IOException {
    DataFile file = files(table).get(0).file();
    var writer = new GenericFileWriterFactory.Builder(table).build()
        .newPositionDeleteWriter(newFile(table, file), table.specs().get(file.specId()), file.partition());
    try (writer) {
      writer.write(PositionDelete.<Record>create().set(file.location(), 0));
    }
    table.newRowDelta().addDeletes(writer.toDeleteFile()).validateFromSnapshot(table.currentSnapshot().snapshotId())
        .validateDeletedFiles().validateDataFilesExist(List.of(file.location())).commit();
    System.out.println(file.location());
  }

  /** Compacts and expires until it is killed, and prints a line for each round that has done both. */
  static void maintain(Table table) throws InterruptedException {
    while (true) {
      try {
        table.refresh();
        long basis = table.currentSnapshot().snapshotId();
        var partitions = files(table).stream().map(FileScanTask::file)
            .collect(Collectors.groupingBy(file -> file.specId() + " " + file.partition()));
        var rewrite = table.newRewrite().validateFromSnapshot(basis);
        for (List<DataFile> group : partitions.values()) {
          if (group.size() < 2) continue;
          group.forEach(rewrite::deleteFile);
          rewrite.addFile(join(table, group));
        }
        rewrite.commit();
        table.expireSnapshots().expireOlderThan(System.currentTimeMillis()).retainLast(1).commit();
        System.out.println("maintained");
      } catch (IOException | RuntimeException conflict) {
        System.err.println(conflict);
      }
      Thread.sleep(1000);
    }
  }

  static DataFile join(Table table, List<DataFile> group) throws IOException {
    var schema = table.schema();
    StructLike partition = group.get(0).partition();
    var writer = new GenericFileWriterFactory.Builder(table).dataSchema(schema).build()
        .newDataWriter(newFile(table, group.get(0)), table.specs().get(group.get(0).specId()), partition);
    try (writer) {
      for (DataFile file : group) {
        var reading = Parquet.read(table.io().newInputFile(file.location())).project(schema)
            .createReaderFunc(stored -> GenericParquetReaders.buildReader(schema, stored));
        try (var rows = reading.<Record>build()) {
          rows.forEach(writer::write);
        }
      }
    }
    return writer.toDataFile();
  }
}
