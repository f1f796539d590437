// Spends CPU time under known stacks, in the scenarios that its arguments name.
package main

import (
	"os"
	"runtime"
	"syscall"
	"time"
)

var (
	result    int
	scenarios = map[string]func(){}
)

func cpuTime() time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		panic(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

//go:noinline
func repeat(body func()) {
	for end := cpuTime() + 200*time.Millisecond; cpuTime() < end; {
		body()
	}
}

//go:noinline
func hot() {
	for i := 0; i < 1000000; i++ {
		result += i * i
	}
}

func inner() { hot() } // the inner call

func folded() { inner() }

//go:noinline
func compute() { folded() }

// The runtime walks a goroutine's stack on the thread's own.
//
//go:noinline
func trace() {
	var callers [16]uintptr
	for i := 0; i < 1000; i++ {
		result += runtime.Callers(0, callers[:])
	}
}

//go:noinline
func clock() {
	for i := 0; i < 10000; i++ {
		result += time.Now().Nanosecond()
	}
}

//go:noinline
func descend(depth int) int {
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + depth
}

// Each new goroutine outgrows its stack several times.
//
//go:noinline
func grow() {
	done := make(chan int)
	go func() { done <- descend(1000) }()
	result += <-done
}

func main() {
	scenarios["compute"] = compute
	scenarios["trace"] = trace
	scenarios["clock"] = clock
	scenarios["grow"] = grow
	scenarios["collect"] = runtime.GC
	for _, name := range os.Args[1:] {
		repeat(scenarios[name])
	}
}
