// Hopper's warpgroup instructions. A warpgroup is four warps, which multiply in the background with
// wgmma. That reads B, and perhaps A, from local memory by itself.
//
// The driver's compiler refuses most of these, so each is written as a comment that starts with
// HOPPER_MARK, which the host removes: see hopper.rs. wgmma names every one of its sums as an
// operand, so the host writes that instruction out: see instruction.rs.

#define WARPGROUP 128

// Goes before a warpgroup's first wgmma, and whenever it has changed the registers that one reads.
#define wgmma_begin() __asm__ volatile(HOPPER_MARK "wgmma.fence.sync.aligned;" ::: "memory")
#define wgmma_commit() __asm__ volatile(HOPPER_MARK "wgmma.commit_group.sync.aligned;" ::: "memory")
// Returns when all but the latest `sets` that were committed are complete.
#define wgmma_wait(sets) __asm__ volatile(HOPPER_MARK "wgmma.wait_group.sync.aligned %0;" :: "n"(sets) : "memory")
// Orders ordinary writes of local memory, and asynchronous copies that are complete, before wgmma's reads.
#define wgmma_publish() __asm__ volatile(HOPPER_MARK "fence.proxy.async.shared::cta;" ::: "memory")

// The compiler does not know that wgmma works in the background. This keeps it from moving a use of
// `count` sums to the other side of this line.
#define PIN(sums, count) UNROLL for (int at = 0; at < (count); at++) __asm__ volatile("" : "+f"((sums)[at]) :: "memory")

// A matrix descriptor, with the swizzle of 128 bytes. Its arguments count units of 16 bytes: where the
// operand starts in local memory, and for one that does not lie along k, how far it is to the next 64
// rows of A or columns of B. Each eight lines follow the eight before them.
INLINE ulong descriptor(uint start, uint panel_stride) { return as_ulong((uint2)(start | panel_stride << 16, 64 | 1 << 30)); }

// Where `data` starts, for a descriptor. Higher bits of an address name a work-group of a cluster.
INLINE uint descriptor_start(const local void *data) { return ((uint)(size_t)data & 0x3ffff) / 16; }
