// A tool for NVTX that prints each range when it ends, with its depth and its payload.
#include <stdint.h>
#include <stdio.h>

struct Attributes {
    uint16_t version, size;
    uint32_t category, color_type, color, payload_type, reserved;
    uint64_t payload;
    int32_t message_type;
    const char* message;
};

struct Callbacks {
    size_t size;
    int (*table_of)(int module, void**** table, unsigned* count);
};

enum { CALLBACKS = 1, DOMAIN_MODULE = 5, PUSH = 4, POP = 5, CREATE = 12 };

static _Thread_local char open_ranges[8][200];
static _Thread_local int depth;

static const void* create(const char* name) { return name; }

static int push(const char* domain, const struct Attributes* range) {
    snprintf(open_ranges[depth], sizeof open_ranges[0], "%s %d: %s (%llu)", domain, depth,
             range->message, (unsigned long long)range->payload);
    return depth++;
}

static int pop(const char* domain) {
    dprintf(1, "%s\n", open_ranges[--depth]);
    return depth;
}

int InitializeInjectionNvtx2(const struct Callbacks* (*exports)(uint32_t)) {
    void*** table;
    unsigned count;
    if (!exports(CALLBACKS)->table_of(DOMAIN_MODULE, &table, &count)) return 0;
    *table[CREATE] = create;
    *table[PUSH] = push;
    *table[POP] = pop;
    return 1;
}
