// Lets one kernel serve a GPU's work-group and a CPU's, which is a single work-item.

// SIMD, if it is set, is the size of Intel's sub-groups.
#ifdef SIMD
#define GROUP_KERNEL kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1), intel_reqd_sub_group_size(SIMD)))
#define LANE ((int)get_sub_group_local_id())
#define SUB_GROUPS (GROUP_SIZE / SIMD)
#else
#define GROUP_KERNEL kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
#endif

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
