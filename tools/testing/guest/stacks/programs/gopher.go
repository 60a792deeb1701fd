// SPDX-License-Identifier: GPL-2.0

// A Go workload: goroutines that encode, decode and sort, and so keep the collector busy.
package main

import (
	"encoding/json"
	"os"
	"sort"
	"strconv"
	"sync"
)

func churn(seed int) {
	words := make([]string, 1000)
	for i := range words {
		words[i] = strconv.Itoa(i * seed % 1009)
	}
	text, _ := json.Marshal(words)
	if json.Unmarshal(text, &words) != nil {
		os.Exit(1)
	}
	sort.Strings(words)
}

func main() {
	size, _ := strconv.Atoi(os.Args[1])
	var group sync.WaitGroup
	for worker := 0; worker < 2; worker++ {
		group.Add(1)
		go func() {
			defer group.Done()
			for round := 1; round <= 30*size; round++ {
				churn(round)
			}
		}()
	}
	group.Wait()
}
