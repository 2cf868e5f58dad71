import java.util.Arrays;
import java.util.function.BiConsumer;

/** Times the gaps between acknowledgements while a server is signalled. */
final class Pauses {
    private static final double WARM_UP_SECONDS = 1;
    private static final double PATIENCE_SECONDS = 120;

    private final long[] lastAcknowledged;
    private final boolean[] hasRecovered;
    private long signalled = Long.MAX_VALUE;
    private double longest;

    private Pauses(int lanes) {
        lastAcknowledged = new long[lanes];
        hasRecovered = new boolean[lanes];
    }

    static double secondsSince(long nanos) {
        return (System.nanoTime() - nanos) / 1e9;
    }

    /** Writes to each lane every 5 ms, until all have taken a write from well after the signal. */
    static double longest(int lanes, String signal, String pid, BiConsumer<Integer, Runnable> write)
            throws Exception {
        var pauses = new Pauses(lanes);
        long began = System.nanoTime();
        for (boolean isSignalled = false; !pauses.isOver(); Thread.sleep(5)) {
            if (secondsSince(began) > PATIENCE_SECONDS) {
                throw new IllegalStateException("writes have not resumed");
            }
            if (!isSignalled && secondsSince(began) > WARM_UP_SECONDS) {
                pauses.noteSignal();
                new ProcessBuilder("sh", "-c", "kill -s $0 $1", signal, pid).inheritIO().start();
                isSignalled = true;
            }
            for (int lane = 0; lane < lanes; lane++) {
                int own = lane;
                long sent = System.nanoTime();
                write.accept(lane, () -> pauses.note(own, sent));
            }
        }
        return pauses.longest;
    }

    private synchronized void noteSignal() {
        signalled = System.nanoTime();
        Arrays.fill(lastAcknowledged, signalled);
    }

    private synchronized void note(int lane, long sent) {
        if (signalled != Long.MAX_VALUE) {
            longest = Math.max(longest, secondsSince(lastAcknowledged[lane]));
            lastAcknowledged[lane] = System.nanoTime();
            hasRecovered[lane] |= (sent - signalled) / 1e9 > WARM_UP_SECONDS;
        }
    }

    private synchronized boolean isOver() {
        for (boolean lane : hasRecovered) {
            if (!lane) {
                return false;
            }
        }
        return true;
    }
}
