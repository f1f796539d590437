/** Spends CPU time in a method that the JVM compiles. */
public final class Compiled {
    private static long result;

    private Compiled() {}

    private static void hot() {
        for (int round = 0; round < 100_000; round++) {
            result = result * 31 + round;
        }
    }

    private static void outer() {
        for (int round = 0; round < 10; round++) {
            hot();
        }
    }

    public static void main(String[] arguments) {
        for (int round = 0; round < 600; round++) {
            outer();
        }
    }
}
