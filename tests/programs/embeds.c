/* Runs the Python code in its argument from a function of its own. */
#include <dlfcn.h>
#include <stdio.h>

__attribute__((noinline)) int run_script(void *library, const char *code) {
    void (*initialize)(void) = (void (*)(void))dlsym(library, "Py_Initialize");
    int (*run)(const char *) = (int (*)(const char *))dlsym(library, "PyRun_SimpleString");
    initialize();
    return run(code) != 0;
}

int main(int count, char **arguments) {
    void *library = count == 3 ? dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL) : NULL;
    if (!library) {
        puts("usage: embeds LIBPYTHON CODE");
        return 2;
    }
    return run_script(library, arguments[2]) ? 1 : 0;
}
