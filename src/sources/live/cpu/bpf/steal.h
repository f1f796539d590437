/* Leaves out of the samples the time that a hypervisor gave to other machines.
 *
 * The sampling timer runs by the wall clock, so it also ticks for time in which the virtual CPU did not run.
 * Each CPU has a balance: the time that it really ran, less a period for each tick that was taken. While
 * that is negative, ticks are passed over. This file uses nothing of BPF's, so that a test can run it. */
#pragma once

struct steal_ledger {
    /* The wall clock less all stolen time, at the latest tick. */
    unsigned long long ran;
    long long balance;
    /* The least balance since `window`, a time on the wall clock. */
    long long least;
    unsigned long long window;
    /* While a CPU idles, the kernel's sum of stolen time stands still, and then catches up at once. */
    unsigned long long was_busy;
};

/* Whether a tick of a CPU that is not idle is to be a sample. `stolen` is the kernel's sum so far. */
static inline __attribute__((always_inline)) int is_tick_earned(struct steal_ledger *ledger,
                                                                unsigned long long now,
                                                                unsigned long long stolen, long long period) {
    /* The kernel adds to its sum at least once a jiffy, which is at most 10 ms. */
    enum { LONGEST_LAG = 25000000 };
    long long half = (long long)((unsigned long long)period >> 1);
    ledger->balance += ledger->was_busy ? (long long)(now - stolen - ledger->ran) : period;
    ledger->ran = now - stolen;
    ledger->was_busy = 1;
    int is_earned = ledger->balance >= half || !stolen;
    ledger->balance -= is_earned ? period : 0;

    /* Ticks that never came leave a surplus. If they fell into stolen time, the kernel's sum soon takes it
     * back. What lasts has another cause, such as a pause, and must not hide later theft. */
    ledger->least = ledger->balance < ledger->least ? ledger->balance : ledger->least;
    if (now - ledger->window > LONGEST_LAG) {
        ledger->balance -= ledger->least > half ? ledger->least - half : 0;
        ledger->least = ledger->balance;
        ledger->window = now;
    }
    return is_earned;
}
