// Prints the checksum of the same job, twice a second. See run.py.
package main

import (
	"fmt"
	"hash/crc32"
	"os"
	"strings"
	"sync"
	"time"
)

//go:noinline
func count(text string, counts map[string]int, lock *sync.Mutex) {
	for _, word := range strings.Fields(text) {
		lock.Lock()
		counts[word]++
		lock.Unlock()
	}
}

func main() {
	for range time.Tick(500 * time.Millisecond) {
		text, err := os.ReadFile(os.Args[1])
		if err != nil {
			panic(err)
		}
		counts, lock, done := map[string]int{}, &sync.Mutex{}, make(chan bool)
		go func() {
			count(string(text), counts, lock)
			done <- true
		}()
		count(string(text), counts, lock)
		<-done
		fmt.Println(crc32.ChecksumIEEE([]byte(fmt.Sprint(counts))))
	}
}
