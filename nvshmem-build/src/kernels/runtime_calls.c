// runtime_calls.rs defines CALLS, the runtime's functions that are used, and JUMP.
#include <dlfcn.h>

#define TRAMPOLINE(name)                                             \
    void __real_##name(void);                                        \
    __attribute__((used)) static void *slot_##name = __real_##name;  \
    __asm__(".pushsection .text; .balign 4; .globl __wrap_" #name    \
            "; .hidden __wrap_" #name "; __wrap_" #name ": " JUMP(slot_##name) "; .popsection");
CALLS(TRAMPOLINE)

__asm__(".pushsection .rodata; .balign 8; emulated_image: .incbin \"emulated.fatbin\"; .popsection");
extern const char emulated_image[] __attribute__((visibility("hidden")));

// It runs before the constructors that register the kernels.
__attribute__((constructor(101))) static void divert(void) {
    void *(*find)(const char *, const void *) = dlsym(0, "nvshmem_rs_emulator_runtime");
    if (!find) return;
#define DIVERT(name) slot_##name = find(#name, emulated_image);
    CALLS(DIVERT)
}
