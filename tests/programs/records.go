// A Go program that fills all six of its runtime's profiles.
//
// "compare" writes them as runtime/pprof has them, to own-NAME.pb.gz, and then stands still.
// "quiet" turns none of them on, "pending" allocates after its last collection, "busy" has a
// goroutine that never waits, "crowd N" has N goroutines with a label each, and "brief" exits.
package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"strconv"
	"sync"
	"syscall"
	"time"
)

var (
	kept  [][]byte
	loose []byte
	never = make(chan int)
	spins int
)

func inlined(size int) []byte { return make([]byte, size) }

//go:noinline
func hoard(count, size int) {
	for i := 0; i < count; i++ {
		block := inlined(size)
		for at := 0; at < size; at += 4096 {
			block[at] = 1
		}
		kept = append(kept, block)
	}
}

//go:noinline
func late() { hoard(50, 1<<20) }

//go:noinline
func churn() {
	for i := 0; i < 20000; i++ {
		loose = make([]byte, 1000)
	}
	loose = nil
}

//go:noinline
func nested(depth int) {
	if depth > 0 {
		nested(depth - 1)
	}
	<-never
}

//go:noinline
func waiter() { <-never }

//go:noinline
func reader() { _, _ = os.Stdin.Read(make([]byte, 1)) }

//go:noinline
func spin() {
	for {
		spins++
	}
}

//go:noinline
func receive() {
	for i := 0; i < 5; i++ {
		<-time.After(10 * time.Millisecond)
	}
}

//go:noinline
func contend() {
	var lock sync.Mutex
	var group sync.WaitGroup
	for i := 0; i < 40; i++ {
		group.Add(1)
		go func() {
			lock.Lock()
			time.Sleep(2 * time.Millisecond)
			lock.Unlock()
			group.Done()
		}()
	}
	group.Wait()
}

func labelled(count int, pairs ...string) {
	pprof.Do(context.Background(), pprof.Labels(pairs...), func(context.Context) {
		for i := 0; i < count; i++ {
			go waiter()
		}
	})
}

func write(name string) {
	file, err := os.Create("own-" + name + ".pb.gz")
	if err != nil || pprof.Lookup(name).WriteTo(file, 0) != nil || file.Close() != nil {
		panic(name)
	}
}

func compare() {
	runtime.SetBlockProfileRate(1)
	runtime.SetMutexProfileFraction(2)
	labelled(7, "tenant", "a\nb", "job", "sort")
	var many []string
	for i := 0; i < 27; i++ {
		many = append(many, "key"+strconv.Itoa(i), strconv.Itoa(i))
	}
	labelled(2, many...)
	go waiter()
	go nested(20)
	go reader()
	hoard(40, 1<<20)
	hoard(30000, 300)
	churn()
	receive()
	contend()
	runtime.GC()
	runtime.GC()
	debug.SetGCPercent(-1)
	for _, name := range []string{"heap", "allocs", "block", "mutex", "goroutine", "threadcreate"} {
		write(name)
	}
}

func main() {
	runtime.MemProfileRate = 16 << 10
	switch os.Args[1] {
	case "compare":
		compare()
	case "quiet":
		runtime.MemProfileRate = 0
		go waiter()
	case "pending":
		hoard(20, 1<<20)
		runtime.GC()
		debug.SetGCPercent(-1)
		late()
	case "busy":
		go spin()
		go nested(5000)
	case "crowd":
		count, _ := strconv.Atoi(os.Args[2])
		for i := 0; i < count; i++ {
			labelled(1, "request", strconv.Itoa(i))
		}
	case "twice":
		// Each P drew the distance to its next sample at the default rate. This uses the only one's up.
		runtime.GOMAXPROCS(1)
		runtime.KeepAlive(make([]byte, 16<<20))
		hoard(10, 1<<20)
		runtime.GC()
		time.Sleep(time.Second)
		if len(os.Args) == 2 {
			panic(syscall.Exec(os.Args[0], append(os.Args, "again"), os.Environ()))
		}
		return
	case "brief":
		hoard(20, 1<<20)
		runtime.GC()
		fmt.Println("ready")
		_, _ = os.Stdin.Read(make([]byte, 1))
		return
	}
	time.Sleep(100 * time.Millisecond)
	fmt.Println("ready")
	time.Sleep(time.Hour)
}
