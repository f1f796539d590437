<?php
// The service of service.c, in PHP.
function handle(int $depth): int
{
    if ($depth > 0) {
        return handle($depth - 1) + 1;
    }
    $items = array_map(fn($index) => (string) ($index * 7919 % 1000), range(0, 99));
    sort($items);
    return strlen(json_encode($items));
}

[, $work, $pause, $rounds] = array_map('intval', $argv);
for (; $rounds > 0; $rounds--) {
    for ($end = hrtime(true) + $work * 1e6; hrtime(true) < $end;) {
        handle(20);
    }
    usleep($pause * 1000);
}
