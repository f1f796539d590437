<?php
// Scenes with known stacks, for PHP 7.4 and later. The first argument names one.

namespace Shop;

function cpu_time() {
    $used = getrusage();
    return $used["ru_utime.tv_sec"] + $used["ru_stime.tv_sec"] + ($used["ru_utime.tv_usec"] + $used["ru_stime.tv_usec"]) / 1e6;
}

function repeat($seconds, $work) {
    for ($end = cpu_time() + $seconds; cpu_time() < $end;) $work();
}

function stir($x) {
    for ($i = 0; $i < 20000; $i++) $x = ($x * 31 + $i) & 0xffff; // the stir's line
    return $x;
}

function burn($seconds = 0.1) {
    for ($x = 0, $end = cpu_time() + $seconds; cpu_time() < $end;) {
        $x = stir($x); // the burn's line
    }
}

class Cart {
    function total() {
        $prices = [1, 2];
        usort($prices, function () {
            burn();
            return -1;
        });
    }
}

function dive($depth, $work) {
    $depth > 1 ? dive($depth - 1, $work) : $work();
}

// Each level is a native call of the interpreter's loop.
function nest($depth) {
    $depth > 1 ? array_map(fn($it) => nest($it), [$depth - 1]) : burn();
}

function inner() {
    burn();
    yield 1;
}

function middle() {
    yield from inner();
}

function outer() {
    yield from middle();
}

function numbers() {
    for ($i = 0; $i < 10000; $i++) yield $i;
}

// Much of its time goes into entering and leaving the interpreter's loop.
function shuttle() {
    repeat(0.2, function () {
        foreach (numbers() as $number) array_map(fn($it) => [$it], [$number]);
    });
}

function search() {
    $text = str_repeat("some words, ", 2000);
    repeat(0.1, fn() => preg_match_all('/(\w+)\s(\w+)\d/', $text, $found));
}

function suspending() {
    \Fiber::suspend();
    burn();
}

function fiber() {
    $fiber = new \Fiber(fn() => suspending());
    $fiber->start();
    $fiber->resume();
}

function calls() {
    (new Cart)->total();
    dive(300, fn() => burn());
    nest(20);
    iterator_to_array(outer());
    shuttle();
    search();
    if (class_exists("Fiber")) fiber();
}

function doze() {
    usleep(20000);
}

function save() {
    file_put_contents("saved", "text", FILE_APPEND);
}

function serve() {
    echo "ready\n";
    while (true) {
        burn(0.02);
        save();
        doze();
    }
}

function nap() {
    foreach (range(1, 20) as $_) {
        burn(0.02);
        doze();
    }
}

function hoard() {
    for ($kept = [], $i = 0; $i < 100000; $i++) $kept[] = str_repeat("s", 200 + $i % 2);
    $kept[] = str_pad("", 20 << 20, "large");
    echo "ready\n";
    sleep(1000);
}

// Has the server at fpm.sock run a script, by FastCGI: https://fastcgi-archives.github.io/FastCGI_Specification.html
function request($script) {
    $record = fn($type, $body) => pack("CCnnxx", 1, $type, 1, strlen($body)) . $body;
    $pair = fn($name, $value) => pack("CN", strlen($name), strlen($value) | 1 << 31) . $name . $value;
    $parameters = $pair("REQUEST_METHOD", "GET") . $pair("SCRIPT_FILENAME", realpath($script));
    while (!$server = @stream_socket_client("unix://fpm.sock")) usleep(10000);
    fwrite($server, $record(1, pack("nx6", 1)) . $record(4, $parameters) . $record(4, "") . $record(5, ""));
    stream_get_contents($server);
}

// The scripts differ only in a digit, so without opcache their functions come to lie at the same addresses.
function requests() {
    foreach (range(0, 3) as $n) {
        $inner = "function inner$n() { for (\$i = 0; \$i < 1000000; \$i++); }";
        file_put_contents("page$n.php", "<?php $inner class Page$n { static function show() { inner$n(); } } Page$n::show();");
    }
    foreach (range(0, 79) as $count) request("page" . $count % 4 . ".php");
}

// Its frames alternate, since a function that calls itself is cheaper to read.
function timed() {
    $began = microtime(true);
    $down = function ($depth) use (&$down) {
        if ($depth > 1) return dive(1, fn() => $down($depth - 3));
        for ($i = 0; $i < 10000; $i++) stir($i);
    };
    $down(100);
    echo "timed ", microtime(true) - $began, "\n";
}

// These are started by a shell, so a profiler has no frames until it has met PHP, which is late on a busy machine.
if (in_array($argv[1], ["nap", "requests"])) sleep(2);
("Shop\\" . $argv[1])();
