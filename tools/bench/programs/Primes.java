// SPDX-License-Identifier: GPL-2.0

/** What javac compiles while it is sampled. */
class Primes {
    public static void main(String[] arguments) {
        boolean[] composite = new boolean[Integer.parseInt(arguments[0])];

        for (int number = 2; number < composite.length; number++) {
            if (composite[number])
                continue;
            System.out.println(number);
            for (int multiple = 2 * number; multiple < composite.length; multiple += number)
                composite[multiple] = true;
        }
    }
}
