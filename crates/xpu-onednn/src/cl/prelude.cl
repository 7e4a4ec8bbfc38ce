// The macros that every kernel is written with. `ProgramCache` sets the one define.

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
// Keeps a loop from being unrolled.
#define ROLLED _Pragma("unroll 1")
#define PASTE(a, b) PASTE_EXPANDED(a, b)
#define PASTE_EXPANDED(a, b) a##b

typedef global const uchar *Input;
typedef global uchar *Output;

// A memory parameter is a base and a byte offset, because the host cannot pass a pointer into the
// middle of an OpenCL buffer. START(name) is the tensor's first element.
#define INPUT(name) Input name##_base, ulong name##_offset
#define OUTPUT(name) Output name##_base, ulong name##_offset
#ifdef UNGUARDED_UNIFORM_LOAD
// See `Quirk::UnguardedUniformLoad`. The added term is 0, but the compiler must assume that it
// differs between work-items. It would know better if it were told that a group has only one.
#define START(name) (name##_base + name##_offset + (get_local_id(0) & name##_offset >> 63))
#define reqd_work_group_size(x, y, z)
#else
#define START(name) (name##_base + name##_offset)
#endif

// A grid-stride loop: covers `count` items with a grid of any size. See `Target::looping_grid`.
#define FOR_EACH_ITEM(item, count) \
    for (ulong item = get_global_id(0); item < (count); item += get_global_size(0))
