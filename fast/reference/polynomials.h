/* Written by tools/polynomials.py. Error bounds are relative, in units of 2^-53. */
#include <stdint.h>

#define LN2 0x1.62e42fefa39efp-1
#define LN2_HIGH 0x1.62e42fee00000p-1
#define LN2_LOW 0x1.a39ef35793c76p-33
#define LOG2_E 0x1.71547652b82fep+0
#define ROOT_2 0x1.6a09e667f3bcdp+0
#define HALF_PI 0x1.921fb54442d18p+0
#define HALF_PI_HIGH 0x1.921fb54000000p+0
#define HALF_PI_MIDDLE 0x1.10b4600000000p-30
#define HALF_PI_LOW 0x1.1a62633145c07p-54
#define OVER_PI 0x1.45f306dc9c883p-2
#define GELU_LINEAR 0x1.9884533d43651p+0
#define GELU_CUBIC 0x1.2444f2a4d8b4bp-4

/* 1 / pi in fixed point. The first bit has weight 1. */
static const uint32_t OVER_PI_WORDS[] = {
    0x28be60db, 0x9391054a, 0x7f09d5f4, 0x7d4d3770, 0x36d8a566, 0x4f10e410, 0x7f9458ea, 0xf7aef158,
};

/* (exp(s) - 1) / s.
 * For s in [-0.347, 0.347]: 3. */
static const double EXPM1_OVER_X[] = {
    0x1.0000000000000p+0,  0x1.0000000000000p-1,  0x1.555555555555ap-3,  0x1.5555555555557p-5,
    0x1.111111110f1d6p-7,  0x1.6c16c16c15a3fp-10, 0x1.a01a01b16405ep-13, 0x1.a01a01a9faa85p-16,
    0x1.71ddf51d9cd64p-19, 0x1.27e4d3ebbbbb4p-22, 0x1.af63bdc453f4fp-26, 0x1.1f7f7bd858cc6p-29,
};

/* 2 atanh(x) / x, where s = x^2.
 * For s in [0, 0.0295]: 3. */
static const double TWO_ATANH_OVER_X[] = {
    0x1.0000000000000p+1, 0x1.55555555555afp-1, 0x1.999999997a83dp-2, 0x1.249249456ee89p-2,
    0x1.c71c4fb4795dep-3, 0x1.7466a967b0fc3p-3, 0x1.399810c7069eap-3, 0x1.2f5f1b288e713p-3,
};

/* sin(x) / x, where s = x^2.
 * For s in [0, 2.468]: 5. */
static const double SIN_OVER_X[] = {
    0x1.0000000000000p+0,   -0x1.5555555555555p-3,  0x1.11111111110bcp-7,
    -0x1.a01a01a0147d3p-13, 0x1.71de3a528c364p-19,  -0x1.ae6454d00bba9p-26,
    0x1.6123ccbe26a7fp-33,  -0x1.ae4397a354128p-41, 0x1.883799b04c9c2p-49,
};

/* atan(x) / x, where s = x^2.
 * For s in [0, 0.1716]: 3. */
static const double ATAN_OVER_X[] = {
    0x1.0000000000000p+0, -0x1.555555555552fp-2, 0x1.999999999464bp-3, -0x1.2492492258f80p-3,
    0x1.c71c70cb2e539p-4, -0x1.745cf6458cd1ep-4, 0x1.3b10f0618d2bap-4, -0x1.10ea166e4946dp-4,
    0x1.def98ad7a0823p-5, -0x1.9c78017ec5211p-5, 0x1.36fe6ceac2341p-5, -0x1.23af4c132d343p-6,
};

/* erf(x) / x, where s = x^2 / 8 - 1.
 * For s in [-1, 1]: 33. */
static const double ERF_OVER_X[] = {
    0x1.6a040781a49a3p-2,  -0x1.69a0ccda3df4dp-3,  0x1.0dabaf0612cb5p-3,  -0x1.b92e95c192c86p-4,
    0x1.717efc78bf8e5p-4,  -0x1.3215d8b766f92p-4,  0x1.ea97f13653002p-5,  -0x1.76e8649634bccp-5,
    0x1.0ed52cf253d9bp-5,  -0x1.7034fa3676533p-6,  0x1.d6350ff4d130dp-7,  -0x1.1a0236d191216p-7,
    0x1.3e15ef35e9529p-8,  -0x1.51eee3f4597ecp-9,  0x1.52cfa6b12824cp-10, -0x1.415b01636b734p-11,
    0x1.213da94a8049fp-12, -0x1.ede05f12ae17dp-14, 0x1.8df26812e5ea9p-15, -0x1.355a379ed8e4fp-16,
    0x1.e51e035303f63p-18, -0x1.544768c92e820p-19, 0x1.4f60f4ae0626dp-21, -0x1.ccddb84677025p-23,
    0x1.428c0fad8f0c0p-23, -0x1.77a580a4052e7p-25,
};

/* (t + 4) exp(t^2 / 2) erfc(t / sqrt 2) / 2, where s = 10 / (t + 4) - 1.5.
 * For s in [-1, 1]: 11. */
static const double NORMAL_TAIL[] = {
    0x1.c9b2a047e5047p-1,  0x1.42677f6fe2e3fp-1,   0x1.50e414bbc12f8p-2,   0x1.f1778aa684928p-4,
    0x1.b700852f1c1dfp-6,  0x1.68bf84a4487b9p-11,  -0x1.7779644d11f21p-10, -0x1.e5ac009b486f7p-13,
    0x1.617667d2f11e2p-14, 0x1.623b7b87894dcp-16,  -0x1.d8c7e6d5d3f92p-18, -0x1.abc649521e3b0p-20,
    0x1.9946ca9f7425bp-21, 0x1.52faf4588e2f3p-24,  -0x1.748b6e450f3b7p-24, 0x1.479c47fed31f6p-28,
    0x1.2893a17d96be6p-27, -0x1.28a151c17cc97p-29, -0x1.49833ea90a8b5p-31, 0x1.810eafaa2dbf3p-32,
    0x1.230795087326ap-36, -0x1.f2e8f6fc76412p-36,
};
