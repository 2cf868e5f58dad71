import java.nio.ByteBuffer;
import java.util.concurrent.Callable;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.cache.CuratorCache;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.leader.LeaderSelector;
import org.apache.curator.framework.recipes.leader.LeaderSelectorListenerAdapter;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.retry.RetryForever;

/**
 * Three Curator clients compete for a latch, a selector and a mutex, and keep a cache current. It
 * prints a line whenever all four have moved on, and exits if a promise is broken.
 *
 * <pre>
 * Recipes HOSTS
 * </pre>
 */
public final class Recipes {
    private static final Turns LATCH = new Turns("the latch");
    private static final Turns SELECTOR = new Turns("the selector");
    private static final Turns MUTEX = new Turns("the mutex");

    private Recipes() {}

    private record Turns(String name, AtomicInteger holders, AtomicInteger taken) {
        Turns(String name) {
            this(name, new AtomicInteger(), new AtomicInteger());
        }

        void take() throws InterruptedException {
            if (holders.incrementAndGet() > 1) {
                fail("two hold " + name);
            }
            try {
                Thread.sleep(10);
                taken.incrementAndGet();
            } finally {
                holders.decrementAndGet();
            }
        }

        void awaitSeveral() throws InterruptedException {
            for (int goal = taken.get() + 5; taken.get() < goal; ) {
                Thread.sleep(10);
            }
        }
    }

    public static void main(String[] args) throws Exception {
        for (int n = 0; n < 3; n++) {
            compete(connect(args[0]));
        }
        var writer = connect(args[0]);
        var cache = CuratorCache.build(connect(args[0]), "/cached");
        cache.start();
        for (int round = 0; ; round++) {
            var value = ByteBuffer.allocate(4).putInt(round).flip();
            writer.create().orSetData().creatingParentsIfNeeded().forPath("/cached/n", value.array());
            while (cache.get("/cached/n").filter(it -> value.equals(ByteBuffer.wrap(it.getData()))).isEmpty()) {
                Thread.sleep(10);
            }
            LATCH.awaitSeveral();
            SELECTOR.awaitSeveral();
            MUTEX.awaitSeveral();
            System.out.println("progress");
        }
    }

    private static CuratorFramework connect(String hosts) {
        var client = CuratorFrameworkFactory.newClient(hosts, new RetryForever(50));
        client.getConnectionStateListenable()
                .addListener(
                        (same, state) -> {
                            if (state == ConnectionState.LOST) {
                                fail("a session was lost");
                            }
                        });
        client.start();
        return client;
    }

    private static void compete(CuratorFramework client) {
        var mutex = new InterProcessMutex(client, "/mutex");
        repeat(
                () -> {
                    mutex.acquire();
                    MUTEX.take();
                    mutex.release();
                    return null;
                });
        repeat(
                () -> {
                    try (var latch = new LeaderLatch(client, "/latch")) {
                        latch.start();
                        latch.await();
                        LATCH.take();
                    }
                    return null;
                });
        var listener =
                new LeaderSelectorListenerAdapter() {
                    @Override
                    public void takeLeadership(CuratorFramework same) throws InterruptedException {
                        SELECTOR.take();
                    }
                };
        var selector = new LeaderSelector(client, "/selector", listener);
        selector.autoRequeue();
        selector.start();
    }

    private static void repeat(Callable<Void> turn) {
        Runnable forEver =
                () -> {
                    try {
                        while (true) {
                            turn.call();
                        }
                    } catch (Exception error) {
                        fail(error.toString());
                    }
                };
        new Thread(forEver).start();
    }

    private static void fail(String cause) {
        System.out.println(cause);
        Runtime.getRuntime().halt(1);
    }
}
