// Calls whose goroutines move their stacks and change threads, while others keep those threads busy.
package main

import (
	"fmt"
	"runtime"
	"sync"
	"time"
)

var sink int

//go:noinline
func grow(depth int) int {
	var frame [64]int
	frame[depth%64] = depth
	if depth > 0 {
		return grow(depth-1) + frame[(depth+1)%64] + 1
	}
	runtime.Gosched()
	return 0
}

func onlyInlined() { sink++ }

//go:noinline
func spin() {
	for i := 0; i < 20_000_000; i++ {
		onlyInlined()
	}
}

//go:noinline
func handle() {
	grow(99)
	spin()
	time.Sleep(50 * time.Millisecond)
}

//go:noinline
func bystander() { spin() }

//go:noinline
func fail() { panic("failed") }

//go:noinline
func rescue() {
	defer func() { _ = recover() }()
	fail()
}

func main() {
	var group sync.WaitGroup
	for i := 0; i < 4; i++ {
		for _, work := range []func(){handle, bystander, rescue, runtime.GC} {
			group.Add(1)
			go func(work func()) {
				defer group.Done()
				work()
			}(work)
		}
	}
	group.Wait()
	fmt.Println("done")
}
