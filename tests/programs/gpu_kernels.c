/* Work that needs a kernel on a real card, and a stand-in for it on the test driver. */
#include "gpu_client.h"

#include <dlfcn.h>
#include <string.h>

static const char kernels[] = ".version 7.0\n.target sm_70\n.address_size 64\n"
                              ".entry crash() { .reg .b64 a; mov.b64 a, 8;\n"
                              "  st.global.u64 [a], a; ret; }\n";

static void *of_driver(const char *symbol)
{
    return dlsym(dlopen(CUDA_LIBRARY, RTLD_NOW), symbol);
}

static cu_result launch(const char *name, cu_stream stream, void **arguments)
{
    cu_result (*find)(void **, cu_module, const char *) = of_driver("cuModuleGetFunction");
    cu_result (*start)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                       cu_stream, void **, void **) = of_driver("cuLaunchKernel");
    static cu_module module;
    void *kernel;
    if (!module)
        TRY(cu.cuModuleLoadData(&module, kernels));
    TRY(find(&kernel, module, name));
    return start(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL);
}

/* Answers with the error that all later calls get: 700, for an illegal address. */
static cu_result crash(void)
{
    __typeof__(fake_kill_context) *kill_context = of_driver("fake_kill_context");
    if (kill_context)
        kill_context();
    else
        TRY(launch("crash", streams[0], NULL));
    return cu.cuCtxSynchronize();
}

int kernels_act(const char *verb, const char *word, const uint64_t numbers[3])
{
    return strcmp(verb, "crash") == 0 ? crash() : contents_act(verb, word, numbers);
}
