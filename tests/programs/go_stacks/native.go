package main

// #cgo CFLAGS: -O2 -fomit-frame-pointer
// void c_work(void);
// void c_calling_back(int depth);
// void c_on_a_thread(void);
import "C"

//go:noinline
func callC() { C.c_work() }

//go:noinline
func callBack() { C.c_calling_back(0) }

//go:noinline
func nest() { C.c_calling_back(1) }

//go:noinline
func thread() { C.c_on_a_thread() }

//export calledBack
func calledBack(depth C.int) {
	if depth == 0 {
		hot()
	} else {
		callC()
	}
}

func init() {
	scenarios["c"] = callC
	scenarios["callback"] = callBack
	scenarios["nest"] = nest
	scenarios["thread"] = thread
}
