// The second set of results that tiled.cl keeps for very many keys, into which it carries each run
// (see runs.rs). A cache's capacity decides that, so it must cost little even where few keys are used.

#if GROUP_SIZE == 1

typedef Sums Carried;
INLINE void carried_clear(Carried *carried, int2 extent) { sums_clear(carried, extent); }
INLINE void carried_scale_rows(Carried *carried, const float *factors, int2 extent) { sums_scale_rows(carried, factors, extent); }
INLINE void carry_run(Carried *carried, Sums *sums, int2 extent) { sums_carry(carried, sums, extent); }
INLINE void add_carried(Sums *sums, Carried *carried, int2 extent) {
    sums_carry(carried, sums, extent);
    *sums = *carried;
}
#define CARRIED_SPACE

#else

#define ITEM_SUMS (sizeof(Sums) / sizeof(float))
#define FOR_EACH_SUM(i) UNROLL for (int i = 0; i < ITEM_SUMS; i++)
// The registers have no room for them. Local memory has, except beside a matrix instruction's larger
// tiles. There `volatile` keeps them in private memory.
#if MATRIX_INSTRUCTION
#define CARRIED_SPACE volatile
typedef float Carried[ITEM_SUMS];
#define CARRIED_AT(i) (*carried)[i]
#else
#define CARRIED_SPACE local
typedef float Carried[KEY_RUN ? ITEM_SUMS : 1][KEY_RUN ? GROUP_SIZE : 1];
#define CARRIED_AT(i) (*carried)[i][ITEM]
#endif

INLINE void carried_clear(CARRIED_SPACE Carried *carried, int2 extent) { FOR_EACH_SUM(i) CARRIED_AT(i) = 0.0f; }

INLINE void carried_scale_rows(CARRIED_SPACE Carried *carried, const local float *factors, int2 extent) {
    Sums sums;
    FOR_EACH_SUM(i) ((float *)&sums)[i] = CARRIED_AT(i);
    sums_scale_rows(&sums, factors, extent);
    FOR_EACH_SUM(i) CARRIED_AT(i) = ((float *)&sums)[i];
}

INLINE void carry_run(CARRIED_SPACE Carried *carried, Sums *sums, int2 extent) {
    FOR_EACH_SUM(i) CARRY(float, CARRIED_AT(i), ((float *)sums)[i]);
}

INLINE void add_carried(Sums *sums, CARRIED_SPACE Carried *carried, int2 extent) {
    FOR_EACH_SUM(i) ((float *)sums)[i] += CARRIED_AT(i);
}

#endif
