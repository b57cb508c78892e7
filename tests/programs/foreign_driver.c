// A driver that has one function which Understudy does not know, and lacks nearly all that it does.
#include <string.h>

static int from_the_future(void) { return 1234; }

int cuInit(unsigned flags) { return 0; }

// `cuInit` is handed out under another address than the exported one, or in a form too new to be known.
static int start(unsigned flags) { return 0; }

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long long flags, int *status) {
    *function = strcmp(name, "cuInit") == 0 && version < 99000 ? (void *)start : (void *)from_the_future;
    return 0;
}
