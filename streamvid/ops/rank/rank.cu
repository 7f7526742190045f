// Rank pooling's steps. Macros: LENGTH frames in a window, ROOT, BYTES_IN, BYTES_OUT, and PACK, the number of
// neighbouring pixels that a thread reads at once. One block serves one window, so sums have a fixed order.

#if BYTES_IN
typedef u8 In;
#else
typedef float In;
#endif
#if BYTES_OUT
typedef u8 Out;
#else
typedef float Out;
#endif

// Walks through a window's prepared frames at one pack of pixels.
struct Walk {
    const Pack<In>* pixels;
    const i64* window;
    int packs;
    float origin[PACK], sum[PACK];

    DEVICE Pack<float> step(int t) {
        const Pack<In> raw = pixels[window[t] * packs];
        Pack<float> prepared;
#pragma unroll
        for (int k = 0; k < PACK; ++k) {
            if (t == 0) origin[k] = ROOT ? 0.0f : (float)raw.at[k], sum[k] = 0.0f;
            sum[k] += raw.at[k] - origin[k];
            const float mean = sum[k] * (1.0f / (t + 1));
            prepared.at[k] = ROOT ? copysignf(sqrtf(fabsf(mean)), mean) : mean;
        }
        return prepared;
    }
};

// A block fills one SIDE x SIDE square of a Gram matrix, and its mirror image.
#define SIDE (LENGTH < 8 ? LENGTH : 8)
#define SQUARES ((LENGTH + SIDE - 1) / SIDE)

KERNEL gram(const Pack<In>* frames, const i64* windows, double* out, int packs) {
    const i64 n = blockIdx.x / (SQUARES * SQUARES);
    const int top = blockIdx.x / SQUARES % SQUARES * SIDE, left = blockIdx.x % SQUARES * SIDE;
    if (left > top) return;
    float sums[SIDE][SIDE] = {};
    for (int i = threadIdx.x; i < packs; i += THREADS) {
        Walk walk = {frames + i, windows + n * LENGTH, packs};
        Pack<float> rows[SIDE], columns[SIDE];
        for (int t = 0; t < left; ++t) walk.step(t);
#pragma unroll
        for (int a = 0; a < SIDE; ++a) rows[a] = columns[a] = left + a < LENGTH ? walk.step(left + a) : Pack<float>{};
        if (top > left) {
            for (int t = left + SIDE; t < top; ++t) walk.step(t);
#pragma unroll
            for (int a = 0; a < SIDE; ++a) rows[a] = top + a < LENGTH ? walk.step(top + a) : Pack<float>{};
        }
#pragma unroll
        for (int cell = 0; cell < SIDE * SIDE; ++cell) {
            const int a = cell / SIDE, b = cell % SIDE;
#pragma unroll
            for (int k = 0; k < PACK; ++k)
                if (SQUARES > 1 || b <= a) sums[a][b] += rows[a].at[k] * columns[b].at[k];
        }
    }
#pragma unroll
    for (int cell = 0; cell < SIDE * SIDE; ++cell) {
        const int i = top + cell / SIDE, j = left + cell % SIDE;
        if (i >= LENGTH || j > i) continue;
        const double sum = reduce_block((double)sums[cell / SIDE][cell % SIDE], Sum());
        if (threadIdx.x == 0) out[(n * LENGTH + i) * LENGTH + j] = out[(n * LENGTH + j) * LENGTH + i] = sum;
    }
}

// A block of one warp for each window. Every lane takes each step, and they share the update of the scores.
// `alphas` (N, LENGTH, LENGTH) starts at zero.
KERNEL rank_svm(const double* __restrict__ grams, double* alphas, double* out, float delta, float tolerance, int sweeps) {
    __shared__ double weights[LENGTH], scores[LENGTH];
    const i64 n = blockIdx.x;
    const double* gram = grams + n * LENGTH * LENGTH;
    for (int t = LANE; t < LENGTH; t += 32) weights[t] = scores[t] = 0.0;
    __syncwarp();
    for (int sweep = 0; sweep < sweeps; ++sweep) {
        double worst = 0.0;
        for (int gap = 1; gap < LENGTH; ++gap)
            for (int j = 0, i = gap; i < LENGTH; ++j, ++i) {
                double* place = alphas + (n * LENGTH + gap) * LENGTH + j;
                const double alpha = *place, lack = 1.0 - (scores[i] - scores[j]);
                const double distance = gram[i * LENGTH + i] - 2.0 * gram[i * LENGTH + j] + gram[j * LENGTH + j];
                if (distance <= 1e-12 || (alpha == 0.0 && lack <= 0.0) || (alpha == delta && lack >= 0.0)) continue;
                worst = fmax(worst, fabs(lack));
                const double next = fmin(fmax(alpha + lack / distance, 0.0), (double)delta), step = next - alpha;
                __syncwarp();
                if (LANE == 0) *place = next, weights[i] += step, weights[j] -= step;
                for (int t = LANE; t < LENGTH; t += 32) scores[t] += step * (gram[i * LENGTH + t] - gram[j * LENGTH + t]);
                __syncwarp();
            }
        if (worst < tolerance) break;
    }
    for (int t = LANE; t < LENGTH; t += 32) out[n * LENGTH + t] = weights[t];
}

// A block solves one system in place, by Gauss-Jordan elimination. They are symmetric and positive, and so need no
// pivoting. `systems` (N, LENGTH, LENGTH + 1) hold the targets as their last column.
KERNEL solve(double* systems, double* out) {
    constexpr int ROW = LENGTH + 1;
    double* system = systems + (i64)blockIdx.x * LENGTH * ROW;
    for (int k = 0; k < LENGTH; ++k) {
        const int columns = LENGTH - k;
        const double gain = 1.0 / system[k * ROW + k];
        for (int cell = threadIdx.x; cell < LENGTH * columns; cell += THREADS) {
            const int i = cell / columns, j = k + 1 + cell % columns;
            if (i != k) system[i * ROW + j] -= system[i * ROW + k] * gain * system[k * ROW + j];
        }
        __syncthreads();
    }
    for (int i = threadIdx.x; i < LENGTH; i += THREADS)
        out[(i64)blockIdx.x * LENGTH + i] = system[i * ROW + LENGTH] / system[i * ROW + i];
}

DEVICE Pack<float> weighted_sum(Walk walk, const float* weights) {
    Pack<float> sum = {};
#pragma unroll 8
    for (int t = 0; t < LENGTH; ++t) {
        const Pack<float> prepared = walk.step(t);
#pragma unroll
        for (int k = 0; k < PACK; ++k) sum.at[k] += prepared.at[k] * weights[t];
    }
    return sum;
}

// For bytes, the sum is formed twice: reading the window again from cache is cheaper than storing floats.
KERNEL combine(const Pack<In>* frames, const i64* windows, const float* weights, Pack<Out>* out, int packs) {
    const i64 n = blockIdx.x;
    float low = 3e38f, high = -3e38f;
    if (BYTES_OUT) {
        for (int i = threadIdx.x; i < packs; i += THREADS) {
            const Pack<float> sum = weighted_sum({frames + i, windows + n * LENGTH, packs}, weights + n * LENGTH);
            for (int k = 0; k < PACK; ++k) low = fminf(low, sum.at[k]), high = fmaxf(high, sum.at[k]);
        }
        low = -reduce_block(-low, Greatest());
        high = reduce_block(high, Greatest());
    }
    const float gain = high > low ? 255.0f / (high - low) : 0.0f, offset = high > low ? 0.0f : 128.0f;
    for (int i = threadIdx.x; i < packs; i += THREADS) {
        const Pack<float> sum = weighted_sum({frames + i, windows + n * LENGTH, packs}, weights + n * LENGTH);
        Pack<Out> result;
        for (int k = 0; k < PACK; ++k) result.at[k] = BYTES_OUT ? to_byte((sum.at[k] - low) * gain + offset) : sum.at[k];
        out[n * packs + i] = result;
    }
}
