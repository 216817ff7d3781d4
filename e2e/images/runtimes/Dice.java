import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Random;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** An MCP server whose tool `roll` draws from a generator that it seeded at startup. */
public final class Dice {
  private static final Random RANDOM = new Random();

  private Dice() {}

  private static String find(String pattern, String line) {
    Matcher found = Pattern.compile(pattern).matcher(line);
    return found.find() ? found.group(1) : "";
  }

  private static String answer(String method) {
    return switch (method) {
      case "initialize" -> "'result': {'protocolVersion': '2025-06-18', 'capabilities': {'tools': {}}, "
          + "'serverInfo': {'name': 'dice', 'version': '1'}}";
      case "tools/list" -> "'result': {'tools': [{'name': 'roll', 'inputSchema': {'type': 'object'}}]}";
      case "tools/call" -> "'result': {'content': [{'type': 'text', 'text': '" + RANDOM.nextLong() + "'}]}";
      default -> "'error': {'code': -32601, 'message': 'unknown method'}";
    };
  }

  public static void main(String[] arguments) throws IOException {
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      String id = find("\"id\":(\"[^\"]*\"|\\d+)", line);
      if (!id.isEmpty()) {
        String body = answer(find("\"method\":\"([^\"]*)\"", line));
        System.out.println(("{'jsonrpc': '2.0', 'id': " + id + ", " + body + "}").replace('\'', '"'));
      }
    }
  }
}
