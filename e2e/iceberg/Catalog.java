import java.net.InetSocketAddress;
import java.util.HashMap;
import java.util.Map;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.ee10.servlet.ServletHolder;
import org.eclipse.jetty.server.Server;

/** Serves Iceberg's reference REST catalog, over SQLite in the working directory: Catalog ADDRESS PORT WAREHOUSE */
public class Catalog {
  static Map<String, String> withStorage(Map<String, String> settings) {
    var all = new HashMap<>(settings);
    all.put("io-impl", "org.apache.iceberg.aws.s3.S3FileIO");
    all.put("s3.endpoint", System.getenv("S3_ENDPOINT"));
    all.put("s3.path-style-access", "true");
    return all;
  }

  public static void main(String[] arguments) throws Exception {
    var tables = new JdbcCatalog();
    tables.initialize("lab", withStorage(Map.of(
        "uri", "jdbc:sqlite:iceberg.db?synchronous=OFF", "clients", "1", "jdbc.schema-version", "V1",
        "jdbc.strict-mode", "true", "warehouse", arguments[2])));
    var context = new ServletContextHandler();
    context.addServlet(new ServletHolder(new RESTCatalogServlet(new RESTCatalogAdapter(tables))), "/*");
    var server = new Server(new InetSocketAddress(arguments[0], Integer.parseInt(arguments[1])));
    server.setHandler(context);
    server.start();
  }
}
