// Lets one kernel serve a GPU's work-group and a CPU's, which is a single work-item.

#define GROUP_KERNEL kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))

// SHARED is the address space of what a work-group holds in common. A single work-item shares with
// no one, so it uses private memory, which on a CPU is not limited to 32 KiB as local memory is.
#if GROUP_SIZE == 1
#define SHARED
#define ITEM 0
#define group_barrier()
#else
#define SHARED local
#define ITEM ((int)get_local_id(0))
#define group_barrier() barrier(CLK_LOCAL_MEM_FENCE)
#endif
