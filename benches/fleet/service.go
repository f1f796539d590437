// The service of service.c, in Go.
package main

import (
	"encoding/json"
	"os"
	"sort"
	"strconv"
	"time"
)

func handle(depth int) int {
	if depth > 0 {
		return handle(depth-1) + 1
	}
	items := make([]string, 100)
	for index := range items {
		items[index] = strconv.Itoa(index * 7919 % 1000)
	}
	sort.Strings(items)
	text, _ := json.Marshal(items)
	return len(text)
}

func argument(index int) time.Duration {
	number, _ := strconv.Atoi(os.Args[index])
	return time.Duration(number)
}

func main() {
	for rounds := argument(3); rounds > 0; rounds-- {
		for end := time.Now().Add(argument(1) * time.Millisecond); time.Now().Before(end); {
			handle(20)
		}
		time.Sleep(argument(2) * time.Millisecond)
	}
}
