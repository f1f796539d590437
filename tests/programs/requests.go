// Works and waits under pprof labels. Its arguments are the number of idle goroutines and the turns of work.
package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"syscall"
	"time"
)

var result int

//go:noinline
func spin() {
	for i := 0; i < 20000; i++ {
		result += i * i
	}
}

//go:noinline
func pay(context.Context) { spin() }

//go:noinline
func browse(context.Context) { spin() }

//go:noinline
func idle(context.Context) { select {} }

// It blocks its thread for good.
//
//go:noinline
func blocked(context.Context) {
	var pipe [2]int
	if syscall.Pipe(pipe[:]) == nil {
		syscall.Read(pipe[0], make([]byte, 1))
	}
}

// It blocks its thread again and again.
//
//go:noinline
func napping(context.Context) {
	for {
		syscall.Nanosleep(&syscall.Timespec{Nsec: 5e6}, nil)
	}
}

func under(work func(context.Context), labels ...string) {
	pprof.Do(context.Background(), pprof.Labels(labels...), work)
}

func main() {
	count, _ := strconv.Atoi(os.Args[1])
	turns, _ := strconv.Atoi(os.Args[2])
	go under(blocked, "route", "/blocked", "state", "a;\n\x1b[2J")
	// A map of so many has several buckets.
	many := []string{"route", "/nap", "long", strings.Repeat("x", 2000)}
	for i := 0; i < 12; i++ {
		many = append(many, fmt.Sprint("key", i), fmt.Sprint(i))
	}
	go under(napping, many...)
	for i := 0; i < count; i++ {
		go under(idle, "route", "/idle")
	}
	time.Sleep(time.Second)
	for turn := 0; turn < turns; turn++ {
		under(pay, "route", "/pay")
		under(browse, "route", "/browse")
		// The memory of the labels is soon reused.
		if turn%1000 == 0 {
			runtime.GC()
		}
	}
}
