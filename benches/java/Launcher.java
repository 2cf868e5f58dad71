import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/**
 * Runs Kafka's tools, and our own programs, in one JVM, so that the client is warm and its start is not measured.
 *
 * <p>Each line of input is {@code COPIES CLASS ARGUMENT...}. The copies run side by side, and their
 * output is followed by the line {@code finished}.
 */
public final class Launcher {
    private Launcher() {}

    public static void main(String[] args) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var threads = Executors.newCachedThreadPool();
        try {
            for (String line; (line = input.readLine()) != null; ) {
                String[] words = line.split(" ");
                var tool = Class.forName(words[1]).getMethod("main", String[].class);
                Object arguments = Arrays.copyOfRange(words, 2, words.length);
                var copies = new ArrayList<Future<Object>>();
                for (int copy = 0; copy < Integer.parseInt(words[0]); copy++) {
                    copies.add(threads.submit(() -> tool.invoke(null, arguments)));
                }
                for (var copy : copies) {
                    copy.get();
                }
                System.out.println("finished");
            }
        } finally {
            threads.shutdownNow();
        }
    }
}
