/* The file of this project that compiles quickly. */
unsigned seed(void) { return 42; }
