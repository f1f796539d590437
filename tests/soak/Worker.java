import java.nio.file.Files;
import java.nio.file.Path;
import java.util.TreeMap;

/** Prints the checksum of the same job, twice a second. See run.py. */
public class Worker {
    static final TreeMap<String, Integer> counts = new TreeMap<>();

    static void count(String text) {
        for (String word : text.split("\\s+")) {
            synchronized (counts) {
                counts.merge(word, 1, Integer::sum);
            }
        }
    }

    public static void main(String[] arguments) throws Exception {
        while (true) {
            String text = Files.readString(Path.of(arguments[0]));
            counts.clear();
            Thread other = new Thread(() -> count(text));
            other.start();
            count(text);
            other.join();
            System.out.println(counts.toString().hashCode());
            Thread.sleep(500);
        }
    }
}
