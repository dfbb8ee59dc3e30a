/* Which of the compiled instruction sets this machine can run. */
#include "runtime.h"

extern const refnx_isa isa_portable, isa_neon;

#ifdef REFNX_WITH_AVX2
extern const refnx_isa isa_avx2, isa_avx512;

#ifdef _MSC_VER
#include <intrin.h>

static void cpuid(int leaf, unsigned words[4]) { __cpuidex((int *)words, leaf, 0); }
static uint64_t saved_registers(void) { return _xgetbv(0); }
#else
#include <cpuid.h>

static void cpuid(int leaf, unsigned words[4]) {
    __cpuid_count(leaf, 0, words[0], words[1], words[2], words[3]);
}

static uint64_t saved_registers(void) {
    uint32_t low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return (uint64_t)high << 32 | low;
}
#endif

static bool has_all(uint64_t word, uint64_t bits) { return (word & bits) == bits; }

/* Whether the CPU has these features of leaf 7, and the system saves these registers. */
static bool runs(unsigned features, unsigned registers) {
    const unsigned fma_osxsave_avx_f16c = 1u << 12 | 1u << 27 | 1u << 28 | 1u << 29;
    unsigned highest[4], basic[4], extended[4];
    cpuid(0, highest);
    cpuid(1, basic);
    if (highest[0] < 7 || !has_all(basic[2], fma_osxsave_avx_f16c)) return false;
    cpuid(7, extended);
    return has_all(extended[1], features) && has_all(saved_registers(), registers);
}

bool has_byte_dots(void) {
    /* In a virtual machine, cpuid takes as long as a small product. */
    static volatile int known;
    if (!known) {
        unsigned extended[4];
        cpuid(7, extended);
        known = has_all(extended[2], 1u << 11) ? 1 : -1;
    }
    return known > 0;
}
#elif defined(REFNX_WITH_NEON) && defined(__linux__)
#include <sys/auxv.h>

bool has_byte_dots(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
#elif defined(__APPLE__)
bool has_byte_dots(void) { return true; }
#else
bool has_byte_dots(void) { return false; }
#endif

EXPORT const refnx_isa *refnx_isa_at(int index) {
#ifdef REFNX_WITH_AVX2
    const unsigned avx2 = 1u << 5, avx512_f_dq_bw_vl = 1u << 16 | 1u << 17 | 1u << 30 | 1u << 31;
    if (runs(avx2 | avx512_f_dq_bw_vl, 0xE6) && index-- == 0) return &isa_avx512;
    if (runs(avx2, 0x06) && index-- == 0) return &isa_avx2;
#endif
#ifdef REFNX_WITH_NEON
    if (index-- == 0) return &isa_neon;
#endif
    return index == 0 ? &isa_portable : NULL;
}
