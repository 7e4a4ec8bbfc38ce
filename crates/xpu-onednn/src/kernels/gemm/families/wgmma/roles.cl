// Warp specialisation. A work-group's first warpgroup, the producer, only copies tiles to local
// memory. The others, the consumers, only multiply. They hand stages to each other through
// mbarriers, so neither waits unless the other is behind. Needs instructions.cl and async_copy.cl.

#define CONSUMERS (GROUP_SIZE / WARPGROUP - 1)

// The consumer that this work-item belongs to, or -1 in the producer. The shuffle tells the compiler
// that a warp agrees on it, so that descriptors can stay in the warp's shared registers.
INLINE int consumer_index(void) {
    int index = ITEM / WARPGROUP - 1;
    __asm__ volatile("shfl.sync.idx.b32 %0, %0, 0, 31, 0xffffffff;" : "+r"(index));
    return index;
}

// The producer gives up all registers but `kept`, and the consumers take them. Both are multiples of 8.
#define REGISTERS_AT_LAUNCH (512 / (CONSUMERS + 1) / 8 * 8)
#define CONSUMER_REGISTERS(kept) (((CONSUMERS + 1) * REGISTERS_AT_LAUNCH - (kept)) / CONSUMERS / 8 * 8)
#define give_registers(kept) __asm__ volatile(HOPPER_MARK "setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(kept))
#define take_registers(kept) __asm__ volatile(HOPPER_MARK "setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(CONSUMER_REGISTERS(kept)))

// Barriers for some of a work-group: `items` must arrive in all. Number 0 is the whole group's.
#define partial_barrier(number, items) __asm__ volatile("bar.sync %0, %1;" :: "r"(number), "n"(items) : "memory")
#define partial_barrier_arrive(number, items) __asm__ volatile("bar.arrive %0, %1;" :: "r"(number), "n"(items) : "memory")
#define warp_barrier() __asm__ volatile("bar.warp.sync 0xffffffff;" ::: "memory")

// An mbarrier counts arrivals. When all have come its phase ends, and it starts to count again.
INLINE void mbarrier_init(uint mbarrier, uint arrivals) {
    __asm__ volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(mbarrier), "r"(arrivals) : "memory");
}

INLINE void mbarrier_arrive(uint mbarrier) {
    __asm__ volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(mbarrier) : "memory");
}

// Returns once phase number `phase` has ended. Only its lowest bit counts, so a waiter must not be a
// whole phase ahead or behind. Phase -1 has always ended.
INLINE void mbarrier_wait(uint mbarrier, uint phase) {
    __asm__ volatile("{ .reg .pred ended; again: mbarrier.try_wait.parity.shared.b64 ended, [%0], %1; @!ended bra again; }"
                     :: "r"(mbarrier), "r"(phase & 1) : "memory");
}

// Stages that are filled and used in turn. Step number s has stage s % stages.
typedef struct {
    uint mbarriers;  // two for each stage: one for when it is full, and one for when it is free
    uint stages;
} Ring;

INLINE Ring ring_of(local ulong *mbarriers, uint stages) {
    Ring ring = {(uint)(size_t)mbarriers, stages};
    return ring;
}

INLINE uint ring_full(Ring ring, uint step) { return ring.mbarriers + step % ring.stages * 16; }
INLINE uint ring_free(Ring ring, uint step) { return ring_full(ring, step) + 8; }

// All work-items call this before a barrier. `fillers` is how many of them announce that a stage is
// full, and `users` how many warps free it.
INLINE void ring_init(Ring ring, uint fillers, uint users) {
    if (ITEM < ring.stages) mbarrier_init(ring_full(ring, ITEM), fillers), mbarrier_init(ring_free(ring, ITEM), users);
}

INLINE void ring_await_free(Ring ring, uint step) { mbarrier_wait(ring_free(ring, step), step / ring.stages - 1); }
INLINE void ring_await_full(Ring ring, uint step) { mbarrier_wait(ring_full(ring, step), step / ring.stages); }

// Counts this work-item as having filled its part of the stage, once its asynchronous copies end.
INLINE void ring_fill_after_copies(Ring ring, uint step) {
    __asm__ volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: "r"(ring_full(ring, step)) : "memory");
}

// `ring_await_full` for a stage that was filled so, and that wgmma will read.
INLINE void ring_await_copies(Ring ring, uint step) {
    ring_await_full(ring, step);
    wgmma_publish();
}

INLINE void ring_release(Ring ring, uint step) {
    if (LANE == 0) mbarrier_arrive(ring_free(ring, step));
}

// Tiles are made of panels, whose lines have 64 values: 128 bytes. A line's eight chunks are permuted
// by its number, as wgmma expects. The producer copies 16 lines at a time, a band.
#define PANEL 64
#define LINE_BYTES 128
#define BAND_LINES (WARPGROUP / 8)
#define BAND_CHUNKS WARPGROUP
#define OWN_LINE (ITEM / 8)
#define OWN_POSITION (ITEM % 8 * CHUNK)
// Where a producer's work-item puts its chunk of a band.
#define OWN_CHUNK (ITEM ^ OWN_LINE % 8)
