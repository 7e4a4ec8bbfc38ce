// NVIDIA's cp.async, which copies from global to local memory without the registers, if ASYNC_COPY
// is set.

#if ASYNC_COPY
// Copies 16 bytes, or writes zeros and reads nothing if they are not `inside`.
INLINE void async_copy_chunk(local void *to, Input from, bool inside) {
    __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                     :: "r"((uint)(size_t)to), "l"((ulong)from), "r"(inside ? 16 : 0) : "memory");
}

// `async_commit` makes one set of the copies started since the last commit. `async_wait` returns
// when all but the latest `sets` sets are complete.
#define async_commit() __asm__ volatile("cp.async.commit_group;" ::: "memory")
#define async_wait(sets) __asm__ volatile("cp.async.wait_group %0;" :: "n"(sets) : "memory")
#else
#define async_copy_chunk(to, from, inside)
#define async_commit()
#define async_wait(sets)
#endif

