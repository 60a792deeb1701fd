// SPDX-License-Identifier: GPL-2.0

// Without an argument, three phases for drivers/phase_stepper.c. With one, so many goroutines that
// each grow their stack several times, for a timer to sample.
package main

import (
	"os"
	"runtime"
	"strconv"
)

var (
	sink  int
	bytes []byte
	table = map[int]int{1: 1}
)

//go:noinline
func leaf(n int) int { return n*3 + 1 }

// It has a frame, but is too small to check the stack's size.
//
//go:noinline
func leafWithFrame(n int) int {
	var words [8]int
	words[n&7] = n
	return words[sink&7]
}

//go:noinline
func twoReturns(n int) int {
	if n%2 == 0 {
		return leaf(n)
	}
	return leaf(n) + leafWithFrame(n)
}

//go:noinline
func indirect(callee func(int) int) int { return callee(1) + callee(2) }

// A leaf's caller is skipped if the frame pointer is trusted there.
//
//go:noinline
func calls() { sink += indirect(twoReturns) + indirect(leaf) + indirect(leafWithFrame) }

// Much of this is the runtime's assembly.
//
//go:noinline
func helpers() {
	table[sink&1]++
	bytes = append(bytes, "more than fits a register"...)
	sink += len(strconv.Itoa(len(bytes) + 1000))
}

//go:noinline
func deep(levels int) {
	var room [256]int
	room[levels&255] = levels
	if levels > 0 {
		deep(levels - 1)
	}
	sink += room[sink&255]
}

//go:noinline
func growth() { deep(3) }

//go:noinline
func phase(work func()) {
	runtime.Breakpoint()
	work()
	runtime.Breakpoint()
}

//go:noinline
func grower(done chan bool) {
	deep(30)
	done <- true
}

// Only the main thread is stepped.
func init() {
	if len(os.Args) == 1 {
		runtime.LockOSThread()
	}
}

func main() {
	if len(os.Args) == 1 {
		phase(calls)
		helpers()
		phase(helpers)
		phase(growth)
		return
	}
	done := make(chan bool)
	for count, _ := strconv.Atoi(os.Args[1]); count > 0; count-- {
		go grower(done)
		<-done
	}
}
