// Prepended to every kernel file. Grids and blocks are one-dimensional.

// Only a larger block can run out of registers. Without the 1, the assembler spills them to fit more blocks.
#if THREADS > 256
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 1)
#else
#define KERNEL extern "C" __global__ void
#endif
#define DEVICE __device__ __forceinline__
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)
#define LANE ((int)threadIdx.x % 32)

typedef unsigned char u8;
typedef long long i64;

// Declares image `n` and pixel `i` for a kernel queued by `launch_per_pixel`.
#define PIXEL(n, i, pixels)                                           \
    const int blocks_per_image = ((pixels) + THREADS - 1) / THREADS;  \
    const i64 n = blockIdx.x / blocks_per_image;                      \
    const int i = blockIdx.x % blocks_per_image * THREADS + threadIdx.x; \
    if (i >= (pixels)) return

#ifdef PACK
// Neighbouring pixels that move to or from memory as one.
template <class Value>
struct alignas(PACK * sizeof(Value)) Pack {
    Value at[PACK];
};
#endif

// NaN becomes `low`, so a clamped coordinate is always safe to read from.
DEVICE float clamp(float a, float low, float high) { return fminf(fmaxf(a, low), high); }

DEVICE u8 to_byte(float a) { return (u8)clamp(a + 0.5f, 0.0f, 255.0f); }

template <class Pixel>
DEVICE float to_grey(const Pixel* pixel, int channels, int plane_size) {
    return channels == 3 ? 0.299f * pixel[0] + 0.587f * pixel[plane_size] + 0.114f * pixel[2 * plane_size] : pixel[0];
}

// Samples an image with its border repeated.
template <class Pixel>
DEVICE float bilinear(const Pixel* image, int height, int width, float x, float y) {
    x = clamp(x, 0.0f, width - 1.0f);
    y = clamp(y, 0.0f, height - 1.0f);
    const int x0 = (int)x, y0 = (int)y, x1 = min(x0 + 1, width - 1), y1 = min(y0 + 1, height - 1);
    const float a = image[y0 * width + x0], b = image[y0 * width + x1];
    const float c = image[y1 * width + x0], d = image[y1 * width + x1];
    const float top = a + (b - a) * (x - x0), bottom = c + (d - c) * (x - x0);
    return top + (bottom - top) * (y - y0);
}

struct Sum {
    template <class Value>
    DEVICE Value operator()(Value a, Value b) const { return a + b; }
};

struct Greatest {
    template <class Value>
    DEVICE Value operator()(Value a, Value b) const { return a > b ? a : b; }
};

// Every thread of a warp calls this, and each gets the value of the lane whose number differs by the bit `distance`.
template <class Value>
DEVICE Value exchange(Value value, int distance) { return __shfl_xor_sync(0xffffffffu, value, distance); }

// Every thread of a warp calls this, and each gets the result.
template <class Value, class Combine>
DEVICE Value reduce_warp(Value value, Combine combine) {
    for (int distance = 16; distance; distance /= 2) value = combine(value, exchange(value, distance));
    return value;
}

// Every thread of a block of THREADS calls this, and each gets the result. The order of operations is fixed.
template <class Value, class Combine>
DEVICE Value reduce_block(Value value, Combine combine) {
    __shared__ Value of_warp[THREADS / 32];
    value = reduce_warp(value, combine);
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < THREADS / 32; ++warp) value = combine(value, of_warp[warp]);
    return value;
}
