import java.util.ArrayList;

/** Keeps about 230 MB, and waits for the end of its input. */
public class Leak {
    static final ArrayList<byte[]> sessions = new ArrayList<>();

    static void remember() {
        sessions.add(new byte[1000]);
    }

    public static void main(String[] arguments) throws Exception {
        for (int count = 0; count < 230_000; count++) {
            remember();
            if (count % 1000 == 0) Thread.sleep(5);
        }
        System.in.read();
    }
}
