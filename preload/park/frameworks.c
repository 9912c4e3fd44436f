#include "frameworks.h"

#include "hooks/hooks.h"

#include "base/arith.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define FRAME_COUNT 24
#define PY_FILE_INPUT 257

typedef struct py_object py_object;

/* All but the first are in the stable ABI. */
#define PYTHON_CALLS(X)                                                                            \
    X(int, PyGILState_Check, (void))                                                               \
    X(int, Py_IsInitialized, (void))                                                               \
    X(int, PyGILState_Ensure, (void))                                                              \
    X(void, PyGILState_Release, (int))                                                             \
    X(py_object *, Py_CompileString, (const char *, const char *, int))                            \
    X(py_object *, PyEval_EvalCode, (py_object *, py_object *, py_object *))                       \
    X(py_object *, PyEval_GetBuiltins, (void))                                                     \
    X(py_object *, PyDict_New, (void))                                                             \
    X(int, PyDict_SetItemString, (py_object *, const char *, py_object *))                         \
    X(void, PyErr_Clear, (void))                                                                   \
    X(void, Py_DecRef, (py_object *))

static struct {
#define X(result, name, parameters) result(*name) parameters; // NOLINT(bugprone-macro-parentheses)
    PYTHON_CALLS(X)
#undef X
} python;
static atomic_bool has_python;

void frameworks_find_python(void)
{
    bool has_all = true;
#define X(result, name, parameters)                                                                \
    has_all = has_all && (python.name = vramlet_real_dlsym(RTLD_DEFAULT, #name));
    PYTHON_CALLS(X)
#undef X
    dlerror();
    has_python = has_all;
}

bool frameworks_may_be_loaded(void)
{
    return has_python;
}

bool frameworks_is_lock_held(void)
{
    return has_python && python.Py_IsInitialized() && python.PyGILState_Check();
}

/* An interpreter that is shutting down ends our thread when that next takes its lock, and inside
 * PyTorch that aborts the process. So the program's exit waits for us. The main thread counts as
 * ended before exit handlers run, so while it is alive ours is registered in time. */
static const char hold_exit[] = "import atexit, os, sys\n"
                                "threading = sys.modules['threading']\n"
                                "done, pid = threading.Event(), os.getpid()\n"
                                "wait = lambda: os.getpid() != pid or done.wait(30)\n"
                                "atexit.register(wait)\n"
                                "if not threading.main_thread().is_alive():\n"
                                "    raise LookupError\n";
static const char release_exit[] = "atexit.unregister(wait)\n"
                                   "done.set()\n";

/* With Python's lock. True if it raised nothing. */
static bool evaluate(const char *source, py_object *names)
{
    py_object *code = python.Py_CompileString(source, "<vramlet>", PY_FILE_INPUT);
    py_object *result = code ? python.PyEval_EvalCode(code, names, names) : NULL;
    python.PyErr_Clear();
    python.Py_DecRef(result);
    python.Py_DecRef(code);
    return result;
}

static bool run(const char *source)
{
    if (!has_python || !python.Py_IsInitialized())
        return false;
    int lock_state = python.PyGILState_Ensure();
    py_object *names = python.PyDict_New();
    bool is_ready = names && python.PyDict_SetItemString(names, "__builtins__",
                                                         python.PyEval_GetBuiltins()) == 0;
    bool has_run = is_ready && evaluate(hold_exit, names) && evaluate(source, names);
    if (is_ready)
        (void)evaluate(release_exit, names);
    python.PyErr_Clear();
    python.Py_DecRef(names);
    python.PyGILState_Release(lock_state);
    return has_run;
}

void frameworks_empty_cupy(void)
{
    (void)run("import sys\n"
              "sys.modules['cupy'].get_default_memory_pool().free_all_blocks()\n");
}

bool frameworks_empty_pytorch(void)
{
    return run("import sys\n"
               "sys.modules['torch'].cuda.empty_cache()\n");
}

/* Many releases do not try again while a private pool is in use, even outside a capture. Those come
 * from torch.cuda.MemPool and from the graphs of torch.compile. After gc.freeze() a pool could not
 * be found. */
bool frameworks_pytorch_retries(void)
{
    return run("import gc, sys\n"
               "torch = sys.modules['torch']\n"
               "is_on = getattr(torch._C, '_cuda_cudaCachingAllocator_is_enabled', lambda: True)\n"
               "pool = getattr(torch.cuda, 'MemPool', None)\n"
               "pools = [pool, *pool.__subclasses__()] if pool else []\n"
               "if (not is_on() or torch.cuda.get_allocator_backend() != 'native'\n"
               "        or 'torch._inductor.cudagraph_trees' in sys.modules\n"
               "        or not set(pools).isdisjoint(map(type, gc.get_referrers(*pools)))\n"
               "        or gc.get_freeze_count() > 10000):\n"
               "    raise LookupError\n");
}

static bool is_named(const Dl_info *library, const char *name)
{
    return strncmp(basename(library->dli_fname), name, strlen(name)) == 0;
}

bool frameworks_is_pytorch_calling(void)
{
    void *frames[FRAME_COUNT];
    Dl_info own;
    if (getenv("PYTORCH_NO_CUDA_MEMORY_CACHING") || !dladdr(&python, &own))
        return false;
    int count = backtrace(frames, FRAME_COUNT);
    for (int i = 0; i < count; i++) {
        Dl_info found;
        if (!dladdr(frames[i], &found))
            return false;
        /* A sanitizer's own backtrace() comes before ours. */
        if (i > 0 && found.dli_fbase != own.dli_fbase && !is_named(&found, "libcudart"))
            return is_named(&found, "libc10_cuda.");
    }
    return false;
}
