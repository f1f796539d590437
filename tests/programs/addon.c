/* A Node.js add-on, whose export spins and then calls its argument. Node-API is stable, so it needs no
 * header. */
#include <stddef.h>
#include <time.h>

typedef void *handle;

int napi_get_cb_info(handle env, handle call, size_t *count, handle *arguments, handle *self, void **data);
int napi_call_function(handle env, handle self, handle function, size_t count, handle *arguments,
                       handle *result);
int napi_create_function(handle env, const char *name, size_t length, handle (*body)(handle, handle),
                         void *data, handle *result);

/* The frame pointer's register holds something else meanwhile, as it may in any optimised code. */
__attribute__((noinline)) static void spin_in_addon(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC / 7; clock() < end;) {
        for (volatile int round = 0; round < 100000; round++) {
#ifdef __x86_64__
            __asm__ volatile("xor %%ebp, %%ebp" ::: "rbp");
#endif
        }
    }
}

static handle call_from_addon(handle env, handle call) {
    size_t count = 1;
    handle function = NULL;
    handle self = NULL;
    handle result = NULL;
    napi_get_cb_info(env, call, &count, &function, &self, NULL);
    spin_in_addon();
    napi_call_function(env, self, function, 0, NULL, &result);
    return result;
}

handle napi_register_module_v1(handle env, handle exports) {
    napi_create_function(env, "", 0, call_from_addon, NULL, &exports);
    return exports;
}
