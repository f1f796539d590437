import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** The service of service.c, in Java. */
public class Service {
    static int handle(int depth) {
        if (depth > 0) {
            return handle(depth - 1) + 1;
        }
        return IntStream.range(0, 100).mapToObj(index -> Integer.toString(index * 7919 % 1000)).sorted()
                .collect(Collectors.joining(",")).length();
    }

    public static void main(String[] arguments) throws InterruptedException {
        long work = Long.parseLong(arguments[0]), pause = Long.parseLong(arguments[1]);
        for (long rounds = Long.parseLong(arguments[2]); rounds > 0; rounds--) {
            for (long end = System.nanoTime() + work * 1_000_000; System.nanoTime() < end;) {
                handle(20);
            }
            Thread.sleep(pause);
        }
    }
}
