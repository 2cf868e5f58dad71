import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Stream;
import org.apache.zookeeper.*;
import org.apache.zookeeper.data.ACL;
import org.apache.zookeeper.data.Id;
import org.apache.zookeeper.data.Stat;

/**
 * Two sessions make seeded random requests, and print every result and watch event. Zxids are
 * numbered as they first appear, so that two servers can agree.
 *
 * <pre>
 * RandomZnodes HOST:PORT SEEDS STEPS
 * </pre>
 */
public final class RandomZnodes {
    private final String hosts;
    private final Random random;
    private final ZooKeeper[] sessions = new ZooKeeper[2];
    private final List<List<String>> events =
            List.of(new CopyOnWriteArrayList<>(), new CopyOnWriteArrayList<>());
    private final Map<Long, Integer> zxids = new HashMap<>();

    private RandomZnodes(String hosts, long seed) {
        this.hosts = hosts;
        this.random = new Random(seed);
    }

    public static void main(String[] args) throws Exception {
        var admin = open(args[0], event -> {});
        for (int seed = 0; seed < Integer.parseInt(args[1]); seed++) {
            var root = admin.create("/" + seed, null, ZooDefs.Ids.OPEN_ACL_UNSAFE, CreateMode.PERSISTENT);
            new RandomZnodes(args[0] + root, seed).run(Integer.parseInt(args[2]));
        }
        admin.close();
    }

    private static ZooKeeper open(String hosts, Watcher watcher) throws Exception {
        var connected = new CompletableFuture<Boolean>();
        var session = new ZooKeeper(hosts, 30_000, event -> connected.complete(true));
        connected.get();
        session.register(watcher);
        return session;
    }

    private void reopen(int who) throws Exception {
        if (sessions[who] != null) {
            sessions[who].register(event -> {});
            sessions[who].close();
        }
        sessions[who] =
                open(
                        hosts,
                        event -> {
                            if (event.getPath() != null) {
                                events.get(who).add(event.getType() + " " + event.getPath());
                            }
                        });
        sessions[who].addAuthInfo("digest", ("user" + who + ":secret").getBytes());
    }

    private void run(int steps) throws Exception {
        reopen(0);
        reopen(1);
        for (int step = 0; step < steps; step++) {
            int who = random.nextInt(2);
            int kind = random.nextInt(20);
            var path = path();
            Object result;
            try {
                result = act(who, kind, path);
            } catch (KeeperException refusal) {
                result = refusal.code() + " " + show(refusal.getResults());
            }
            // On one server, a reply follows the events of all earlier changes.
            for (var session : sessions) {
                var delivered = new CompletableFuture<Integer>();
                session.exists("/", false, (code, same, none, stat) -> delivered.complete(code), null);
                delivered.get();
            }
            // Removed watches, and the znodes of a session that ends, come in no particular order.
            if (kind == 17 || kind == 19) {
                events.forEach(list -> list.sort(null));
            }
            if (kind == 19) {
                events.get(who).clear();
            }
            System.out.println(step + " " + who + " " + kind + " " + path + ": " + show(result) + " " + events);
            events.forEach(List::clear);
        }
        for (var session : sessions) {
            session.close();
        }
    }

    private Object act(int who, int kind, String path) throws Exception {
        var session = sessions[who];
        var stat = new Stat();
        boolean watch = random.nextBoolean();
        return switch (kind) {
            case 0, 1, 2, 3 -> {
                var mode = mode(path);
                yield List.of(session.create(path, data(), acl(), mode, stat, mode.isTTL() ? 3_600_000 : -1), stat);
            }
            case 4, 5 -> {
                session.delete(path, version());
                yield "deleted";
            }
            case 6, 7 -> session.setData(path, data(), version());
            case 8 -> session.exists(path, watch);
            case 9 -> List.of(show(session.getData(path, watch, stat)), stat);
            case 10 -> List.of(session.getChildren(path, watch, stat).stream().sorted().toList(), stat);
            case 11 -> session.setACL(path, acl(), version());
            case 12 -> List.of(session.getACL(path, stat).toString().replace("\n", ""), stat);
            case 13, 14 -> session.multi(Stream.generate(this::write).limit(random.nextInt(1, 4)).toList());
            case 15 -> session.multi(List.of(Op.getData(path), Op.getChildren(path())));
            case 16 -> {
                session.addWatch(path, watch ? AddWatchMode.PERSISTENT : AddWatchMode.PERSISTENT_RECURSIVE);
                yield "watching";
            }
            case 17 -> {
                var types = Watcher.WatcherType.values();
                session.removeAllWatches(path, types[random.nextInt(types.length)], false);
                yield "removed";
            }
            case 18 -> session.getAllChildrenNumber(path);
            default -> {
                var own = session.getEphemerals().stream().sorted().toList();
                if (random.nextInt(10) == 0) {
                    reopen(who);
                }
                yield own;
            }
        };
    }

    private Op write() {
        var path = path();
        return switch (random.nextInt(4)) {
            case 0 -> Op.create(path, data(), acl(), CreateMode.values()[random.nextInt(4)]);
            case 1 -> Op.delete(path, version());
            case 2 -> Op.setData(path, data(), version());
            default -> Op.check(path, version());
        };
    }

    private String path() {
        var path = new StringBuilder();
        for (int depth = random.nextInt(1, 4); depth > 0; depth--) {
            path.append('/').append(random.nextBoolean() ? 'a' : 'b');
        }
        return path.toString();
    }

    /** A container gets no children, since when an emptied one goes is a matter of timing. */
    private CreateMode mode(String path) {
        var mode = CreateMode.values()[random.nextInt(CreateMode.values().length)];
        return random.nextBoolean() || (mode.isContainer() && path.length() < 6) ? CreateMode.PERSISTENT : mode;
    }

    private byte[] data() {
        return random.nextInt(4) == 0 ? null : "x".repeat(random.nextInt(3)).getBytes();
    }

    private int version() {
        return random.nextBoolean() ? -1 : random.nextInt(2);
    }

    private List<ACL> acl() {
        var acl = new ArrayList<ACL>();
        int everyone = random.nextInt(4) == 0 ? random.nextInt(1, 32) : ZooDefs.Perms.ALL;
        acl.add(new ACL(everyone, ZooDefs.Ids.ANYONE_ID_UNSAFE));
        switch (random.nextInt(10)) {
            case 0, 1, 2, 3 -> acl.add(new ACL(ZooDefs.Perms.ALL, ZooDefs.Ids.AUTH_IDS));
            case 4 -> acl.add(new ACL(random.nextInt(1, 32), new Id("ip", "127.0.0.0/8")));
            case 5 -> acl.add(new ACL(1, new Id(random.nextBoolean() ? "digest" : "none", "x")));
            default -> {}
        }
        return acl;
    }

    private String show(Object value) {
        if (value instanceof Stat it) {
            long owner = it.getEphemeralOwner();
            var order = Stream.of(it.getCzxid(), it.getMzxid(), it.getPzxid());
            return List.of(
                            order.map(zxid -> zxids.computeIfAbsent(zxid, same -> zxids.size())).toList(),
                            List.of(it.getVersion(), it.getCversion(), it.getAversion()),
                            List.of(it.getDataLength(), it.getNumChildren()),
                            owner == sessions[0].getSessionId() ? "first" : owner == sessions[1].getSessionId() ? "second" : owner)
                    .toString();
        } else if (value instanceof List<?> items) {
            return items.stream().map(this::show).toList().toString();
        } else if (value instanceof byte[] bytes) {
            return "'" + new String(bytes) + "'";
        } else if (value instanceof OpResult.CreateResult it) {
            return it.getPath() + show(it.getStat());
        } else if (value instanceof OpResult.SetDataResult it) {
            return show(it.getStat());
        } else if (value instanceof OpResult.GetDataResult it) {
            return show(it.getData()) + show(it.getStat());
        } else if (value instanceof OpResult.GetChildrenResult it) {
            return show(it.getChildren().stream().sorted().toList());
        } else if (value instanceof OpResult.ErrorResult it) {
            return "error " + it.getErr();
        }
        return value instanceof OpResult it ? "type " + it.getType() : String.valueOf(value);
    }
}
