import java.util.concurrent.*;
import java.util.concurrent.locks.*;

/** Contends for a monitor and the locks of java.util.concurrent, while other threads idle in each way. */
public class Locks {
    interface Body {
        void run() throws Exception;
    }

    static final Object MONITOR = new Object();
    static final ReentrantLock LOCK = new ReentrantLock();
    static final ReadWriteLock TABLE = new ReentrantReadWriteLock();

    static Thread start(Body body) {
        Thread thread = new Thread(() -> {
            try {
                body.run();
            } catch (Exception error) {
                throw new IllegalStateException(error);
            }
        });
        thread.setDaemon(true);
        thread.start();
        return thread;
    }

    static void waitForMonitor() throws Exception {
        synchronized (MONITOR) {
            Thread.yield();
        }
        Thread.sleep(60_000);
    }

    static void waitForLock(Lock lock) throws Exception {
        lock.lock();
        Thread.sleep(60_000);
    }

    static void idleInWait() throws Exception {
        Object event = new Object();
        synchronized (event) {
            while (true) event.wait(50);
        }
    }

    static void idleInAwait() throws Exception {
        new LinkedBlockingQueue<Object>().take();
    }

    static void hold() throws Exception {
        LOCK.lock();
        TABLE.writeLock().lock();
        synchronized (MONITOR) {
            Thread[] waiters = {
                start(Locks::waitForMonitor), start(() -> waitForLock(LOCK)), start(() -> waitForLock(TABLE.readLock())),
            };
            for (Thread waiter : waiters) {
                while (waiter.getState() == Thread.State.RUNNABLE) Thread.sleep(1);
            }
            Thread.sleep(1000);
        }
        TABLE.writeLock().unlock();
        LOCK.unlock();
    }

    public static void main(String[] arguments) throws Exception {
        start(Locks::idleInWait);
        start(Locks::idleInAwait);
        start(() -> new CountDownLatch(1).await());
        ExecutorService pool = Executors.newFixedThreadPool(2);
        pool.submit(Thread::yield).get();
        hold();
        // Frames are named from the living process.
        Thread.sleep(1000);
        pool.shutdown();
    }
}
