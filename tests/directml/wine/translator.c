/* Preloaded into Wine, this lets Windows code call the Linux build of vkd3d's shader translator. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Windows code cannot look up a Linux symbol, so wine_dxil.py finds `call` at this address. */
#define PLACE ((void *)0x510000000000)

typedef int Function(void *, void *, void *);

__attribute__((ms_abi)) static int call(const char *name, void *a, void *b, void *c)
{
    void *library = dlopen("libvkd3d-shader.so.1", RTLD_NOW);
    if (!library) abort();
    return ((Function *)dlsym(library, name))(a, b, c);
}

__attribute__((constructor)) static void publish(void)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    if (mmap(PLACE, sizeof(void *), PROT_READ | PROT_WRITE, flags, -1, 0) != PLACE) abort();
    *(__typeof__(call) **)PLACE = call;
}
