/* Written by tools/tuned_polynomials.py. */

#define LOG2_E 0x1.715476p+0f
#define GELU_LINEAR 0x1.26aec2p+1f
#define GELU_CUBIC 0x1.a5a7dp-4f
#define TAIL_END 0x1.7p+2f

/* 2^s, for s in [-0.5, 0.5]. */
static const float EXP2[] = {
    0x1p+0f,        0x1.62e43p-1f,  0x1.ebfbep-3f, 0x1.c6aeccp-5f,
    0x1.3b2a1cp-7f, 0x1.5f48cp-10f, 0x1.444p-13f,
};

/* log2(erfc(s / sqrt 2) / 2), for s in [0, 5.75]. */
static const float LOG2_TAIL[] = {
    -0x1.fffff4p-1f,  -0x1.26afbp+0f,  -0x1.d624fap-2f,  -0x1.afa1c2p-5f,
    0x1.dc78e2p-8f,   -0x1.f4829p-13f, -0x1.6d0442p-13f, 0x1.921108p-15f,
    -0x1.ab577cp-18f, 0x1.e6157p-22f,  -0x1.d7f8a6p-27f,
};
