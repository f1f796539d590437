package shop;

import java.io.FileOutputStream;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Random;
import java.util.concurrent.locks.LockSupport;
import java.util.zip.Deflater;
import javax.tools.ToolProvider;

/** The JVM's native code calls this class's initializer. */
class Late {
    static {
        Scenes.burn(150);
    }
}

/** Spends CPU time under known stacks, on JDK 8 and later. The first argument chooses the scene. */
public class Scenes {
    static final ThreadMXBean CLOCK = ManagementFactory.getThreadMXBean();
    static final Object LOCK = new Object();
    static long state = 1;

    /** A loop of unknown length keeps its safepoint, and so a record of what was inlined there. */
    static long stir(long x) {
        do {
            x = x * 6364136223846793005L + 1;
        } while (x >>> 56 != 0);
        return x;
    }

    static long relay(long x) {
        return stir(x) + 1; // the relay's line
    }

    public static void batch() {
        for (int i = 0; i < 500; i++) state = relay(state);
    }

    static void burn(long milliseconds) {
        long end = CLOCK.getCurrentThreadCpuTime() + milliseconds * 1_000_000;
        while (CLOCK.getCurrentThreadCpuTime() < end) batch();
    }

    static void dive(int depth) {
        if (depth > 1) dive(depth - 1);
        else burn(150);
    }

    static void handled() {
        burn(150);
    }

    static void compress() {
        byte[] data = new byte[1 << 18];
        new Random(1).nextBytes(data);
        Deflater deflater = new Deflater();
        long end = CLOCK.getCurrentThreadCpuTime() + 150_000_000;
        for (; CLOCK.getCurrentThreadCpuTime() < end; deflater.reset()) {
            deflater.setInput(data);
            deflater.finish();
            deflater.deflate(new byte[1 << 19]);
        }
    }

    static Thread start(String name, Runnable work) {
        Thread thread = new Thread(work, name);
        thread.setDaemon(true);
        thread.start();
        return thread;
    }

    static void calls() throws Throwable {
        dive(300);
        compress();
        Class.forName("shop.Late");
        MethodHandles.lookup().findStatic(Scenes.class, "handled", MethodType.methodType(void.class)).invoke();
    }

    /** Each of these stays where it is until the process ends. */
    static void serve() throws Exception {
        start("a sleeper with a long name", () -> {
            while (true) LockSupport.park();
        });
        start("\u0441\u0447\u0451\u0442", () -> {
            while (true) queue();
        });
        for (boolean isFirst = true; ; isFirst = false) {
            synchronized (LOCK) {
                burn(20);
            }
            try (FileOutputStream journal = new FileOutputStream("journal")) {
                journal.write(1);
            }
            Thread.sleep(2);
            if (isFirst) System.out.println("ready");
        }
    }

    static void queue() {
        synchronized (LOCK) {
            state++;
        }
        LockSupport.parkNanos(5_000_000);
    }

    /** A virtual thread has no CPU clock. */
    static void spin() {
        for (int i = 0; i < 1500; i++) batch();
    }

    static void resumed(int depth) {
        if (depth > 0) resumed(depth - 1);
        else {
            Thread.yield();
            spin();
        }
    }

    static void virtual() throws Exception {
        Runnable work = () -> {
            spin();
            resumed(300);
        };
        ((Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, work)).join();
    }

    /** It is loaded under two names of one length, so that each takes the other's addresses. */
    public static class PluginA implements Runnable {
        @Override
        public void run() {
            for (int i = 0; i < 40; i++) batch();
        }
    }

    static Runnable load(String name) throws Exception {
        String file = new String(Files.readAllBytes(Paths.get("shop/Scenes$PluginA.class")), "ISO-8859-1");
        byte[] bytes = file.replace("PluginA", name).getBytes("ISO-8859-1");
        class Loader extends ClassLoader {
            Class<?> define() {
                return defineClass(null, bytes, 0, bytes.length);
            }
        }
        return (Runnable) new Loader().define().getConstructor().newInstance();
    }

    static void callA(int times) throws Exception {
        for (Runnable plugin = load("PluginA"); times > 0; times--) plugin.run();
    }

    static void callB(int times) throws Exception {
        for (Runnable plugin = load("PluginB"); times > 0; times--) plugin.run();
    }

    static void unload() throws Exception {
        for (int round = 0; round < 12; round++) {
            callA(1);
            System.gc();
            callB(1);
            System.gc();
        }
        // Only samples that are taken after the profiler has noticed the last unloading can have names.
        callB(10);
        Thread.sleep(1000);
        callB(30);
    }

    static void compile(String source) {
        if (ToolProvider.getSystemJavaCompiler().run(null, null, null, "-d", "out", source) != 0) System.exit(1);
    }

    /** Prints the seconds that some work takes, at the depth of a typical service's stack. */
    static void timed(int depth) {
        if (depth > 0) timed(depth - 1);
        else {
            spin();
            long began = System.nanoTime();
            for (int i = 0; i < 10; i++) spin();
            System.out.println("timed " + (System.nanoTime() - began) / 1e9);
        }
    }

    static volatile byte[] kept;

    static void small(Random sizes) {
        kept = new byte[sizes.nextInt(4000)];
    }

    static void large() {
        kept = new byte[10_000_000];
    }

    /** Allocates 600 MB in each of two methods, once the profiler has had time to place its probes. */
    static void allocate() throws Exception {
        Thread.sleep(4000);
        Random sizes = new Random(1);
        for (int i = 0; i < 300_000; i++) small(sizes);
        for (int i = 0; i < 60; i++) large();
    }

    public static void main(String[] arguments) throws Throwable {
        switch (arguments[0]) {
            case "calls": calls(); break;
            case "serve": serve(); break;
            case "virtual": virtual(); break;
            case "unload": unload(); break;
            case "allocate": allocate(); break;
            case "compile": compile(arguments[1]); break;
            case "timed": timed(100); break;
            default: throw new IllegalArgumentException(arguments[0]);
        }
        // A JVM takes its names with it, and a busy machine reads samples late.
        Thread.sleep(2000);
    }
}
