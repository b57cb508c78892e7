// Takes calls of LLVM's C API as Windows makes them, and makes them as Linux does. `functions.h` lists the functions.
//
// No function has more than twelve arguments. The compiler gives LLVM no callback, and a floating-point number only as
// a second argument, which the two conventions keep in different registers.
#define TWELVE(each) each(a), each(b), each(c), each(d), each(e), each(f), each(g), each(h), each(i), each(j), each(k), each(l)
#define DECLARED(name) long name
#define PASSED(name) name

#define BRIDGE(function)                                                                                               \
    long function(TWELVE(DECLARED), double real);                                                                      \
    __attribute__((ms_abi)) long bridge_##function(TWELVE(DECLARED)) {                                                 \
        register double second __asm__("xmm1");                                                                        \
        __asm__ volatile("" : "=x"(second));                                                                           \
        return function(TWELVE(PASSED), second);                                                                       \
    }

#include "functions.h"
