/* Runs the ledger of stolen time on a virtual clock, and prints the milliseconds that it charges for
 * ten seconds of work: steal PERIOD RUN STOLEN, all in microseconds. The host lets the CPU run for
 * about RUN, and then takes it away for about STOLEN. */
#include <stdio.h>
#include <stdlib.h>

#include "../../src/sources/live/cpu/bpf/steal.h"

enum { MICROSECOND = 1000, JIFFY = 4000, WORK = 10000000 };

static long around(long mean) { return mean / 2 + (mean ? lrand48() % mean : 0); }

int main(int count, char **words) {
    if (count != 4) {
        return 2;
    }
    long period = strtol(words[1], NULL, 10);
    struct steal_ledger ledger = {0};
    long now = 0, stolen = 1, reported = 1, tick = period, jiffy = JIFFY / 3, charged = 0, left = 0;
    for (long ran = 0; ran < WORK; ran++, now++) {
        if (left-- <= 0) {
            long theft = around(strtol(words[3], NULL, 10));
            now += theft;
            stolen += theft;
            left = around(strtol(words[2], NULL, 10));
        }
        /* A timer that is late fires once, and the kernel's sum may not have the theft yet. */
        if (now >= tick) {
            charged += period * is_tick_earned(&ledger, now * MICROSECOND, reported * MICROSECOND,
                                               period * MICROSECOND);
            tick += ((now - tick) / period + 1) * period;
        }
        if (now >= jiffy) {
            reported = stolen;
            jiffy += ((now - jiffy) / JIFFY + 1) * JIFFY;
        }
    }
    printf("%ld\n", charged / 1000);
    return 0;
}
