// SPDX-License-Identifier: GPL-2.0

// sorter THREADS FILE: each thread sorts the words of a part of the file, and prints a checksum.
package main

import (
	"fmt"
	"hash/crc32"
	"log"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
)

func work(path string, number int) uint32 {
	text, err := os.ReadFile(path)
	if err != nil {
		log.Fatal(err)
	}
	words := strings.Fields(string(text[number:][:10000]))
	slices.Sort(words)
	return crc32.ChecksumIEEE([]byte(strings.Join(words, " ")))
}

func main() {
	threads, _ := strconv.Atoi(os.Args[1])
	runtime.GOMAXPROCS(threads)
	sums := make([]uint32, threads)
	var started, done sync.WaitGroup
	started.Add(threads)
	done.Add(threads)
	for number := range sums {
		go func() {
			defer done.Done()
			runtime.LockOSThread()
			started.Done()
			started.Wait()
			sums[number] = work(os.Args[2], number)
		}()
	}
	done.Wait()
	fmt.Println(sums)
}
