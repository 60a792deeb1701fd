// SPDX-License-Identifier: GPL-2.0

import java.nio.charset.StandardCharsets;

/**
 * After a byte of input, loads copies of Script00 under other names, runs them and unloads them.
 * Each takes the addresses of the one before. The last stays loaded.
 */
public class Unloads {
    static final int COPIES = 12;

    public static class Script00 implements Runnable {
        public static int zero;

        public void run() { method00(); }

        void method00() { Unloads.hitIf(zero); }
    }

    static class Loader extends ClassLoader {
        Class<?> define(String bytes) {
            return defineClass(null, bytes.getBytes(StandardCharsets.ISO_8859_1), 0, bytes.length());
        }
    }

    static Runnable last;

    /** A copy is in another runtime package, so it can only call what is public. */
    public static void hitIf(int zero) { Natives.hitIf(zero); }

    static void runCopy(String bytes, int warmUps) throws Exception {
        Class<?> copy = new Loader().define(bytes);
        last = (Runnable) copy.getConstructor().newInstance();
        copy.getField("zero").set(null, 1);
        for (int i = 0; i < warmUps; i++)
            last.run();
        copy.getField("zero").set(null, 0);
        last.run();
    }

    /** The arguments are the name to change, and how many calls come before the one that hits. */
    public static void main(String[] arguments) throws Exception {
        byte[] file = Unloads.class.getResourceAsStream("Unloads$Script00.class").readAllBytes();
        String bytes = new String(file, StandardCharsets.ISO_8859_1), word = arguments[0];
        Natives.hitIf(1);
        System.out.println("ready");
        System.in.read();
        for (int i = 10; i < 10 + COPIES; i++) {
            last = null;
            System.gc();
            runCopy(bytes.replace(word.concat("00"), word.concat(Integer.toString(i))),
                    Integer.parseInt(arguments[1]));
        }
        System.out.println("done");
        System.in.read();
    }
}
