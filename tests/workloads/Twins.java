// For each line of input, runs two classes with the same code in turn, each in a thread of its
// name. One is unloaded before the other is compiled, so that they take each other's place.

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.URL;
import java.net.URLClassLoader;

public class Twins {
    public static class First implements Runnable {
        long total;

        void burn() {
            for (int turn = 0; turn < 100; turn++)
                total = total * 31 % 1000000007 + turn;
        }

        public void run() {
            for (int i = 0; i < 200000; i++)
                burn();
        }
    }

    public static class Second implements Runnable {
        long total;

        void burn() {
            for (int turn = 0; turn < 100; turn++)
                total = total * 31 % 1000000007 + turn;
        }

        public void run() {
            for (int i = 0; i < 200000; i++)
                burn();
        }
    }

    static void runCopy(String name) throws Exception {
        URL here = Twins.class.getProtectionDomain().getCodeSource().getLocation();
        try (URLClassLoader loader = new URLClassLoader(new URL[] {here}, null)) {
            Object twin = loader.loadClass("Twins$" + name).getConstructor().newInstance();
            Thread thread = new Thread((Runnable)twin, name);
            thread.start();
            thread.join();
        }
    }

    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        System.out.println("ready");
        while (input.readLine() != null) {
            for (int i = 0; i < 6; i++) {
                runCopy(i % 2 == 0 ? "First" : "Second");
                for (int j = 0; j < 3; j++) {
                    Thread.sleep(150);
                    System.gc();
                }
            }
            System.out.println("done");
        }
    }
}
