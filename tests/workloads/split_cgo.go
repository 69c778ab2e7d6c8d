// Adds the shape "cgo" to split.go.
package main

/*
static volatile unsigned long total;
__attribute__((noinline)) static void c_burn(void) { for (int i = 0; i < 500000; i++) total += i; }
__attribute__((noinline)) void c_outer(void) { c_burn(); total++; }
*/
import "C"

//go:noinline
func callC() {
	C.c_outer()
}

func init() {
	shapes["cgo"] = callC
}
