/* Python's part of the heap's preloaded library. Each function is called once, before `main`, and does
 * nothing in a program that has no interpreter at its start. */
#pragma once

#include "preload.h"

HIDDEN void stackreel_hook_python_allocator(void);
HIDDEN void stackreel_read_python_frames(void);

/* The address of the interpreter's function `name`, or NULL. */
static inline void *python_function(const char *name) {
    const struct link_map *object = stackreel_definer("_PyRuntime") ? stackreel_definer(name) : NULL;
    return object ? (void *)(object->l_addr + stackreel_symbol_in(object, name)->st_value) : NULL;
}
