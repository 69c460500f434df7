import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.time.Duration;
import me.desair.tus.server.TusFileUploadService;
import org.apache.catalina.Context;
import org.apache.catalina.LifecycleException;
import org.apache.catalina.connector.Connector;
import org.apache.catalina.startup.Tomcat;
import org.apache.coyote.http2.Http2Protocol;

/**
 * Serves tus-java-server on loopback. Arguments: port, storage path, a folder for Tomcat, and
 * optionally the read timeout in milliseconds.
 */
public final class Peer extends HttpServlet {
  private static final long serialVersionUID = 1;

  private final transient TusFileUploadService tus;

  private Peer(String storage) {
    tus =
        new TusFileUploadService()
            .withUploadUri("/files")
            .withStoragePath(storage)
            .withUploadExpirationPeriod(Duration.ofDays(1).toMillis())
            .withDownloadFeature();
  }

  @Override
  protected void service(HttpServletRequest request, HttpServletResponse response)
      throws IOException {
    tus.process(request, response, "tenant-7");
  }

  /** Serves until it is killed. */
  public static void main(String[] args) throws LifecycleException {
    Tomcat tomcat = new Tomcat();
    tomcat.setBaseDir(args[2]);
    tomcat.setPort(Integer.parseInt(args[0]));
    Connector connector = tomcat.getConnector();
    connector.setProperty("address", "127.0.0.1");
    // A stalled PATCH must stay stalled for as long as the test wants.
    connector.setProperty("connectionTimeout", args.length > 3 ? args[3] : "600000");
    connector.setProperty("keepAliveTimeout", "600000");
    Http2Protocol http2 = new Http2Protocol();
    http2.setKeepAliveTimeout(600_000);
    http2.setStreamReadTimeout(600_000);
    connector.addUpgradeProtocol(http2);
    Context context = tomcat.addContext("", null);
    Tomcat.addServlet(context, "tus", new Peer(args[1]));
    context.addServletMapping("/files/*", "tus");
    tomcat.start();
    tomcat.getServer().await();
  }
}
