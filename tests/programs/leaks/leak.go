// Keeps about 230 MB, and waits for the end of its input. It links no profiling code.
package main

import (
	"bytes"
	"io"
	"os"
	"runtime"
	"time"
)

var sessions [][]byte

//go:noinline
func remember() { sessions = append(sessions, bytes.Repeat([]byte{1}, 8192)) }

func main() {
	for count := 0; count < 28000; count++ {
		remember()
		if count%128 == 0 {
			time.Sleep(2 * time.Millisecond)
		}
	}
	io.Copy(io.Discard, os.Stdin)
	runtime.KeepAlive(sessions)
}
