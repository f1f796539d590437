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
    file_put_contents("saved", "text");
}

function serve() {
    echo "ready\n";
    while (true) {
        burn(0.02);
        save();
        doze();
    }
}

function hoard() {
    for ($kept = [], $i = 0; $i < 100000; $i++) $kept[] = str_repeat("s", 200 + $i % 2);
    $kept[] = str_pad("", 20 << 20, "large");
    echo "ready\n";
    sleep(1000);
}

function timed() {
    $began = microtime(true);
    dive(100, function () {
        for ($i = 0; $i < 10000; $i++) stir($i);
    });
    echo "timed ", microtime(true) - $began, "\n";
}

("Shop\\" . $argv[1])();
