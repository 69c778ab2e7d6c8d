// Usage: Split [SHAPE]. For each line of input, spends a second of CPU time in that shape.

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.Random;

public class Split {
    static final Random random = new Random(1);
    static volatile long sink;

    static long mix(long value) {
        return value * 6364136223846793005L + (value >>> 17); // LINE: mix
    }

    static long burn(long turns) {
        long total = 1;
        for (long turn = 0; turn < turns; turn++)
            total = mix(total) % 1000000007 + turn; // LINE: sum
        return total;
    }

    static void heavy(long turns) {
        sink = burn(3 * turns); // LINE: heavy
    }

    static void light(long turns) {
        sink = burn(turns); // LINE: light
    }

    public static void split() {
        long turns = 200000 + random.nextInt(200000);
        heavy(turns);
        light(turns);
    }

    // Runs a copy of this class, which is then collected with its compiled code.
    static void unloading() throws Exception {
        URL here = Split.class.getProtectionDomain().getCodeSource().getLocation();
        try (URLClassLoader loader = new URLClassLoader(new URL[] {here}, null)) {
            for (int i = 0; i < 4; i++)
                loader.loadClass("Split").getMethod("split").invoke(null);
        }
        System.gc();
    }

    static void repeat(String shape, long nanoseconds) throws Exception {
        var clock = ManagementFactory.getThreadMXBean();
        long until = clock.getCurrentThreadCpuTime() + nanoseconds;
        while (clock.getCurrentThreadCpuTime() < until) {
            if (shape.equals("unloading"))
                unloading();
            else
                split();
        }
    }

    public static void main(String[] arguments) throws Exception {
        String shape = arguments.length > 0 ? arguments[0] : "split";
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        repeat(shape, 300_000_000);
        System.out.println("ready");
        while (input.readLine() != null) {
            repeat(shape, 1_000_000_000);
            System.out.println("done");
        }
    }
}
