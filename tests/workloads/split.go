// Usage: split [SHAPE [PROFILE]]. For each line of input, spends a second of CPU time in that shape.
package main

import (
	"bufio"
	"fmt"
	"math/rand"
	"os"
	"runtime"
	"runtime/pprof"
	"syscall"
)

var sink uint64
var shapes = map[string]func(){"split": split, "systemstack": systemstack}

func mix(value uint64) uint64 {
	return (value*6364136223846793005 + value>>17) % 1000000007 // LINE: mix
}

//go:noinline
func burn(turns int) {
	total := sink
	for turn := 0; turn < turns; turn++ {
		total = mix(total) + 1 // LINE: sum
	}
	sink = total
}

//go:noinline
func heavy(turns int) {
	burn(3 * turns) // LINE: heavy
}

//go:noinline
func light(turns int) {
	burn(turns) // LINE: light
}

func split() {
	turns := 400000 + rand.Intn(400000)
	heavy(turns)
	light(turns)
}

// The runtime walks a goroutine's stack from the system stack.
func systemstack() {
	var callers [16]uintptr
	for turn := 0; turn < 1000; turn++ {
		runtime.Callers(0, callers[:])
	}
}

func cpuTime() int64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func main() {
	arguments := append(os.Args[1:], "split")
	if len(arguments) > 2 {
		file, _ := os.Create(arguments[1])
		pprof.StartCPUProfile(file)
		defer pprof.StopCPUProfile()
	}
	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); fmt.Println("done") {
		for until := cpuTime() + 1e9; cpuTime() < until; {
			shapes[arguments[0]]()
		}
	}
}
