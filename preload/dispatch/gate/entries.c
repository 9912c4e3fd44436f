#include "entries.h"

#include "auto/join.h"
#include "exports.h"
#include "fast_path.h"
#include "first_use.h"
#include "hooks/hooks.h"
#include "parking.h"
#include "streams.h"

#include "base/arith.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

#define ALL_EXPORTS(X) CUDA_HOOKED_CALLS(X) GATED_EXPORTS(X)
/* The driver has about 700 functions. */
#define ENTRY_COUNT 2048
#define STUB_BYTES 16
#define TEXT_OF(number) #number
#define TEXT(number) TEXT_OF(number)

/* Each stub puts its number in the third register for reals, which no call of the driver's uses,
 * and jumps to entries_enter(). That reads more words than most callers pass, and hands them all
 * on. */
#if defined(__x86_64__)
#define STUB "endbr64; movl $number, %eax; jmp .Lnumbered\n"
#define NUMBERED "cvtsi2sd %eax, %xmm2; jmp entries_enter\n"
#else
#define STUB "hint #34; mov x16, #number; b .Lnumbered\n"
#define NUMBERED "ucvtf d2, x16; b entries_enter\n"
#endif

/* clang-format off */
#define X(symbol, ...) ".globl " #symbol "; .type " #symbol ", %function; .size " #symbol ", 16\n" #symbol ": stub\n"
/* NOLINTNEXTLINE(portability-no-assembler): C cannot pass on a call of any prototype */
__asm__(".pushsection .text\n"
        ".set number, 0\n"
        ".macro stub\n" STUB ".set number, number + 1\n.p2align 4\n.endm\n"
        ".p2align 4\n.globl entries_stubs\n.hidden entries_stubs\nentries_stubs:\n"
        ".cfi_startproc\n"
        ALL_EXPORTS(X)
        ".rept " TEXT(ENTRY_COUNT) " - number\nstub\n.endr\n"
        ".Lnumbered: " NUMBERED
        ".cfi_endproc\n"
        ".popsection");
#undef X

#define WORDS(X) X(0), X(1), X(2), X(3), X(4), X(5), X(6), X(7), \
                 X(8), X(9), X(10), X(11), X(12), X(13), X(14), X(15)
/* clang-format on */
#define PARAMETER(index) uint64_t word##index
#define ARGUMENT(index) word##index
#define STORED(index) call->words[index]

typedef cu_result (*any_function)(WORDS(PARAMETER), double, double);

extern char entries_stubs[] __attribute__((visibility("hidden")));

static const char *const exported_names[] = {
#define X(symbol, ...) #symbol,
    ALL_EXPORTS(X)
#undef X
};

/* No lock guards them, so that a fork or the loader's lock cannot hold up a lookup. Threads that
 * race write the same values, or take an entry each. */
typedef struct entry {
    void *_Atomic function; /* set last */
    _Atomic call_kind kind;
    atomic_bool is_plain_work; /* it needs no handler */
    _Atomic unsigned char variant;
    _Atomic short stream_place;
    _Atomic call_handler handler;
} entry;

static entry entries[ENTRY_COUNT];
static atomic_size_t used_entries = COUNT_OF(exported_names);

bool call_is_named(const char *name, const char *base_name)
{
    size_t length = strlen(base_name);
    return strncmp(name, base_name, length) == 0 && (!name[length] || name[length] == '_');
}

call_handler call_find_handler(const char *name, const named_handler *handlers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (call_is_named(name, handlers[i].name))
            return handlers[i].handler;
    return NULL;
}

static unsigned char variant_of(const char *name, int version, uint64_t flags)
{
    bool is_per_thread = flags & CU_RESOLVE_PER_THREAD_STREAM || strstr(name, "_pt");
    bool is_of_cuda_13 = version >= 13000 || strstr(name, "BatchAsync_v2");
    return (is_per_thread ? VARIANT_PER_THREAD : 0) | (is_of_cuda_13 ? VARIANT_OF_CUDA_13 : 0);
}

static void fill(entry *self, const char *name, void *function, unsigned char variant)
{
    call_handler handler;
    self->kind = calls_classify(name, &handler);
    self->handler = handler;
    self->variant = variant;
    self->stream_place = (short)call_stream_place(name);
    self->is_plain_work = self->kind == CALL_WORK && !handler;
    self->function = function;
}

cu_result call_forward(const driver_call *call)
{
    return ((any_function)call->function)(WORDS(STORED), call->reals[0], call->reals[1]);
}

static void find_export(size_t index)
{
    const char *name = exported_names[index];
    void *function = hook_named(name);
    if (!function && !(function = real_address(CUDA_LIBRARY, name)))
        dlerror();
    real_cuda(); /* this keeps the driver loaded */
    fill(&entries[index], name, function, variant_of(name, 0, 0));
}

/* The words that were not passed belong to the caller's frame. */
#define READS_ALL_WORDS __attribute__((noinline, no_sanitize("address", "thread")))

READS_ALL_WORDS static cu_result enter_slowly(WORDS(PARAMETER), double real0, double real1,
                                              double number)
{
    entry *self = &entries[(size_t)number];
    if (!self->function)
        find_export((size_t)number);
    void *function = self->function;
    if (!function)
        return CU_E_NOT_INITIALIZED;
    call_handler handler = self->handler;
    call_kind kind = self->kind;
    driver_call call = {function, {WORDS(ARGUMENT)}, {real0, real1}, self->variant, NULL, false};
    if (auto_job_is_pending() && !first_use_join(&call))
        return call_forward(&call);
    call.stream = call_stream(&call, self->stream_place);
    if (kind != CALL_QUERY)
        gate_enter_for_stream(kind, call.stream);
    cu_result result = handler ? handler(&call) : call_forward(&call);
    if (call.needs_no_handler)
        self->is_plain_work = true;
    if (kind != CALL_QUERY)
        gate_leave();
    return result;
}

READS_ALL_WORDS __attribute__((used)) cu_result entries_enter(WORDS(PARAMETER), double real0,
                                                              double real1, double number);

cu_result entries_enter(WORDS(PARAMETER), double real0, double real1, double number)
{
    const entry *self = &entries[(int)number];
    any_function function = (any_function)self->function;
    if (__builtin_expect(!function || !self->is_plain_work || !gate_try_enter_fast(), false))
        return enter_slowly(WORDS(ARGUMENT), real0, real1, number);
    cu_result result = function(WORDS(ARGUMENT), real0, real1);
    gate_leave_fast();
    return result;
}

bool parking_may_gate(const char *name)
{
    return name[0] == 'c' && name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z';
}

void *parking_export(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(exported_names); i++)
        if (strcmp(exported_names[i], name) == 0)
            return entries_stubs + STUB_BYTES * i;
    return NULL;
}

void *parking_gate(const char *name, void *function, int version, uint64_t flags)
{
    call_handler handler;
    call_kind kind = calls_classify(name, &handler);
    if (!parking_may_gate(name) || (kind == CALL_QUERY && !handler))
        return function;
    real_cuda();
    /* A driver may answer for many names that it does not support with one function. */
    int stream_place = call_stream_place(name);
    size_t index = 0;
    size_t used = min_u64(used_entries, ENTRY_COUNT);
    while (index < used &&
           (entries[index].function != function || entries[index].kind != kind ||
            entries[index].handler != handler || entries[index].stream_place != stream_place))
        index++;
    if (index == used) {
        index = used_entries++;
        if (index >= ENTRY_COUNT)
            return NULL; /* an ungated call could lose memory */
        fill(&entries[index], name, function, variant_of(name, version, flags));
    }
    return entries_stubs + STUB_BYTES * index;
}
