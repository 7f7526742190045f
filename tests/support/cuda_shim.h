// Just enough of CUDA to run the kernel sources on the host. Each thread of a block is a fibre, and barriers and
// shuffles switch between them. Odd blocks run their threads backwards, to expose a missing barrier.

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)

using std::max;
using std::min;

struct Dim { unsigned x; };
static Dim threadIdx, blockIdx, blockDim;

namespace shim {
constexpr int MOST_THREADS = 1024, STACK = 1 << 16;
static jmp_buf scheduler, fibres[MOST_THREADS];
static std::vector<char> stacks(MOST_THREADS * STACK);
static bool started[MOST_THREADS], finished[MOST_THREADS];
static std::function<void()> body;
static long events;

// Switching contexts costs a system call, so a context only starts a fibre, and jumps do the rest.
__attribute__((noinline)) static void pause() {
    if (!_setjmp(fibres[threadIdx.x])) _longjmp(scheduler, 1);
}

static void live() {
    for (;;) body(), finished[threadIdx.x] = true, ++events, pause();
}

__attribute__((noinline)) static void resume() {
    if (_setjmp(scheduler)) return;
    if (started[threadIdx.x]) _longjmp(fibres[threadIdx.x], 1);
    static ucontext_t context;
    started[threadIdx.x] = true;
    getcontext(&context);
    context.uc_stack = {&stacks[threadIdx.x * STACK], 0, STACK - threadIdx.x * 64 % 4096};  // Apart in the cache.
    makecontext(&context, live, 0);
    setcontext(&context);
}

struct Barrier {
    unsigned waiting = 0, generation = 0;
    void wait(unsigned count) {
        const unsigned mine = generation;
        ++events;
        if (++waiting == count) waiting = 0, ++generation;
        // Even the last to arrive pauses, so that threads always go on in the block's order.
        do pause(); while (generation == mine);
    }
};
static Barrier block_barrier, warp_barriers[MOST_THREADS / 32];
static uint64_t exchanged[2][MOST_THREADS];

// Returns false if some threads wait at a barrier that the others never reach.
static bool run_block() {
    block_barrier = {};
    std::fill_n(warp_barriers, MOST_THREADS / 32, Barrier{});
    std::fill_n(finished, blockDim.x, false);
    for (long before = -1; before != events;) {
        before = events;
        for (unsigned i = 0; i < blockDim.x; ++i) {
            threadIdx.x = blockIdx.x % 2 ? blockDim.x - 1 - i : i;
            if (!finished[threadIdx.x]) resume();
        }
    }
    if (std::all_of(finished, finished + blockDim.x, [](bool done) { return done; })) return true;
    std::fill_n(started, MOST_THREADS, false);
    return false;
}

template <class Value>
Value read(const uint64_t* slot) {
    Value value;
    std::memcpy(&value, slot, sizeof value);
    return value;
}

template <class Value>
constexpr char kind = std::is_pointer_v<Value> ? 'u' : std::is_same_v<Value, float> ? 'f' : std::is_same_v<Value, int> ? 'i' : '?';

template <class... Args, size_t... I>
int launch(void (*kernel)(Args...), int blocks, int threads, const uint64_t* slots, const char* kinds, std::index_sequence<I...>) {
    const char expected[] = {kind<Args>..., 0};
    if (std::strcmp(expected, kinds)) return 1;
    body = [=] { kernel(read<Args>(slots + I)...); };
    blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < (unsigned)blocks; ++blockIdx.x)
        if (!run_block()) return 2;
    return 0;
}

template <class... Args>
int launch(void (*kernel)(Args...), int blocks, int threads, const uint64_t* slots, const char* kinds) {
    return launch(kernel, blocks, threads, slots, kinds, std::index_sequence_for<Args...>());
}
}  // namespace shim

inline void __syncthreads() { shim::block_barrier.wait(blockDim.x); }

inline void __syncwarp() { shim::warp_barriers[threadIdx.x / 32].wait(32); }

template <class Value>
Value __shfl_xor_sync(unsigned, Value value, int distance) {
    uint64_t* slots = shim::exchanged[shim::warp_barriers[threadIdx.x / 32].generation % 2];
    std::memcpy(&slots[threadIdx.x], &value, sizeof value);
    __syncwarp();
    return shim::read<Value>(&slots[threadIdx.x ^ distance]);
}

inline void atomicAdd(int* at, int value) { *at += value; }
inline void atomicMax(int* at, int value) { *at = max(*at, value); }
inline int __float_as_int(float a) { return __builtin_bit_cast(int, a); }
inline float rsqrtf(float a) { return 1.0f / std::sqrt(a); }
inline float __fdividef(float a, float b) { return a / b; }

#define EXPORT(name)                                                                                 \
    extern "C" int launch_##name(int blocks, int threads, const uint64_t* slots, const char* kinds) { \
        return shim::launch(name, blocks, threads, slots, kinds);                                    \
    }
