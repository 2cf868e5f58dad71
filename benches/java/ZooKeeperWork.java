import java.util.ArrayList;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.IntConsumer;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.Op;
import org.apache.zookeeper.ZooDefs.Ids;
import org.apache.zookeeper.ZooKeeper;

/** Work for ZooKeeper's own client. {@code WORK HOSTS ARGUMENT...} prints one figure. */
public final class ZooKeeperWork {
    private static final byte[] DATA = new byte[100];
    private static final int IN_FLIGHT = 1000;
    private static final int SIBLINGS = 1000;
    private static final double SPAN_SECONDS = 3;

    private ZooKeeperWork() {}

    public static void main(String[] args) throws Exception {
        var client = new ZooKeeper(args[1], 30_000, event -> {});
        try {
            String path = client.create("/work", DATA, Ids.OPEN_ACL_UNSAFE, CreateMode.PERSISTENT_SEQUENTIAL);
            System.out.println(switch (args[0]) {
                case "write", "read" -> pipeline(client, path, args[0].equals("write"));
                case "fill" -> fill(client, path, Integer.parseInt(args[2]));
                case "pause" -> Pauses.longest(1, args[2], args[3], (lane, acknowledge) ->
                        client.setData(path, DATA, -1, (code, at, context, stat) -> {
                            if (code == 0) {
                                acknowledge.run();
                            }
                        }, null));
                default -> throw new IllegalArgumentException(args[0]);
            });
        } finally {
            client.close();
        }
    }

    private static double pipeline(ZooKeeper client, String path, boolean writes) throws Exception {
        var room = new Semaphore(IN_FLIGHT);
        var failure = new AtomicInteger();
        IntConsumer finish = code -> {
            failure.compareAndSet(0, code);
            room.release();
        };
        long began = System.nanoTime();
        long count = 0;
        for (; Pauses.secondsSince(began) < SPAN_SECONDS; count++) {
            room.acquire();
            if (writes) {
                client.setData(path, DATA, -1, (code, at, context, stat) -> finish.accept(code), null);
            } else {
                client.getData(path, false, (code, at, context, data, stat) -> finish.accept(code), null);
            }
        }
        room.acquire(IN_FLIGHT);
        if (failure.get() != 0) {
            throw KeeperException.create(KeeperException.Code.get(failure.get()));
        }
        return count / Pauses.secondsSince(began);
    }

    private static double fill(ZooKeeper client, String path, int count) throws Exception {
        for (int group = 0; group < count / SIBLINGS; group++) {
            var creations = new ArrayList<Op>();
            for (int n = 0; n < SIBLINGS; n++) {
                String name = path + "/" + group + (n == 0 ? "" : "/" + n);
                creations.add(Op.create(name, DATA, Ids.OPEN_ACL_UNSAFE, CreateMode.PERSISTENT));
            }
            client.multi(creations);
        }
        return client.getAllChildrenNumber(path);
    }
}
