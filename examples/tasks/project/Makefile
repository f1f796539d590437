# A slow build for docs/tasks.md.
CFLAGS = -O2 -pipe

libmix.a: mix.o seed.o
	$(AR) rcs $@ $^
