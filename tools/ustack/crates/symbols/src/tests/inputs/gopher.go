// SPDX-License-Identifier: GPL-2.0 OR MIT

// A program of Go's runtime and little else.
package main

var sink int

func inner(n int) { println(n) }

func outer(n int) { inner(n + sink); sink++ }

func main() { outer(1) }
