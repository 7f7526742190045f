// The steps of `blobs`. A level is a grey float image (N, H, W). Macros: BYTES (or floats) for what `shrink` reads,
// the TILE_WIDTH of its tiles, and the numbers of samples in the RING and the PATCH.

#if BYTES
typedef u8 Pixel;
#else
typedef float Pixel;
#endif

#define TILE_HEIGHT (THREADS / TILE_WIDTH)

// A block averages boxes for one tile and its rim, and then blurs them. `factor` is 1 or 2.
KERNEL shrink(const Pixel* __restrict__ images, float* out, int channels, int source_height, int source_width,
              int factor) {
    __shared__ float boxes[TILE_HEIGHT + 2][TILE_WIDTH + 2];
    const int height = source_height / factor, width = source_width / factor, size = source_height * source_width;
    const int across = (width + TILE_WIDTH - 1) / TILE_WIDTH, down = (height + TILE_HEIGHT - 1) / TILE_HEIGHT;
    const i64 n = blockIdx.x / (across * down);
    const int left = blockIdx.x % across * TILE_WIDTH, top = blockIdx.x / across % down * TILE_HEIGHT;
    for (int i = threadIdx.x; i < (TILE_HEIGHT + 2) * (TILE_WIDTH + 2); i += THREADS) {
        const int row = i / (TILE_WIDTH + 2), column = i % (TILE_WIDTH + 2);
        const int x = min(max(left + column - 1, 0), width - 1), y = min(max(top + row - 1, 0), height - 1);
        const Pixel* pixel = images + n * channels * size + (y * source_width + x) * factor;
        float value = to_grey(pixel, channels, size);
        if (factor == 2) {
            const float right = to_grey(pixel + 1, channels, size) + to_grey(pixel + source_width + 1, channels, size);
            value = (value + to_grey(pixel + source_width, channels, size) + right) * 0.25f;
        }
        boxes[row][column] = value;
    }
    __syncthreads();
    const int x = threadIdx.x % TILE_WIDTH, y = threadIdx.x / TILE_WIDTH;
    float rows[3];
    UNROLLED(k, 3) rows[k] = boxes[y + k][x] + 2.0f * boxes[y + k][x + 1] + boxes[y + k][x + 2];
    if (left + x < width && top + y < height)
        out[(n * height + top + y) * width + left + x] = (rows[0] + 2.0f * rows[1] + rows[2]) * 0.0625f;
}

// The determinant of the Hessian.
DEVICE float response(const float* at, int width) {
    const int down = 2 * width;
    const float xx = at[2] + at[-2] - 2.0f * at[0], yy = at[down] + at[-down] - 2.0f * at[0];
    const float xy = (at[down + 2] + at[-down - 2] - at[down - 2] - at[-down + 2]) * 0.25f;
    return xx * yy - xy * xy;
}

DEVICE float peak_shift(float before, float peak, float after) {
    return 0.5f * (after - before) / (2.0f * peak - before - after + 1e-9f);
}

struct Blob {
    float x, y;
    bool found;
};

// A warp searches one cell. Among equal peaks the leftmost wins, and then the highest.
DEVICE Blob strongest_blob(const float* level, int height, int width, int left, int top, int cell, float least) {
    const int columns = min(cell, width - 3 - left), rows = min(cell, height - 3 - top);
    float best = -3e38f;
    int place = 0;
    for (int i = LANE; i < rows * columns; i += 32) {
        const int x = i % columns, y = i / columns;
        const float value = response(level + (top + y) * width + left + x, width);
        if (value > best || (value == best && x * rows + y < place)) best = value, place = x * rows + y;
    }
    const float peak = reduce_warp(best, Greatest());
    place = -reduce_warp(best == peak ? -place : -rows * columns, Greatest());
    const int x = left + place / rows, y = top + place % rows;
    const float* at = level + y * width + x;
    const float west = response(at - 1, width), east = response(at + 1, width);
    const float north = response(at - width, width), south = response(at + width, width);
    if (peak <= least || peak < fmaxf(fmaxf(west, east), fmaxf(north, south))) return {0.0f, 0.0f, false};
    return {x + peak_shift(west, peak, east), y + peak_shift(north, peak, south), true};
}

// A warp describes the place (x, y) of an image. Lanes are samples.
DEVICE void describe(const float* image, int height, int width, float x, float y, const float* ring, const float* patch,
                     float length, float largest, float* descriptor) {
    float cos = 0.0f, sin = 0.0f;
    for (int k = LANE; k < RING; k += 32) {
        const float value = bilinear(image, height, width, x + ring[k], y + ring[RING + k]);
        cos += value * ring[k], sin += value * ring[RING + k];
    }
    cos = reduce_warp(cos, Sum()) + 1e-12f, sin = reduce_warp(sin, Sum());
    const float norm = sqrtf(cos * cos + sin * sin + 1e-24f);
    cos /= norm, sin /= norm;

    constexpr int EACH = (PATCH + 31) / 32;
    float values[EACH], weights[EACH], sum = 0.0f, total_weight = 0.0f, energy = 0.0f;
    UNROLLED(i, EACH) {
        const int k = min(32 * i + LANE, PATCH - 1);
        const float dx = patch[k] * cos - patch[PATCH + k] * sin, dy = patch[k] * sin + patch[PATCH + k] * cos;
        values[i] = bilinear(image, height, width, x + dx, y + dy);
        weights[i] = 32 * i + LANE < PATCH ? patch[2 * PATCH + k] : 0.0f;
        sum += values[i] * weights[i], total_weight += weights[i];
    }
    const float mean = reduce_warp(sum, Sum()) / reduce_warp(total_weight, Sum());
    UNROLLED(i, EACH) values[i] = (values[i] - mean) * weights[i], energy += values[i] * values[i];
    const float gain = length / sqrtf(reduce_warp(energy, Sum()) + 1e-24f);
    UNROLLED(i, EACH)
        if (32 * i + LANE < PATCH) descriptor[32 * i + LANE] = clamp(floorf(values[i] * gain + 0.5f), -largest, largest);
}

// One warp for each cell of each image. It fills slot `first` + the cell's number, among the image's `slots`.
KERNEL find(const float* __restrict__ levels, const float* __restrict__ halves, const float* __restrict__ ring,
            const float* __restrict__ patch, float* points, float* descriptors, int count, int height, int width,
            int cell, int down, int across, int first, int slots, float scale, float least, float length,
            float largest) {
    const i64 warp = (i64)blockIdx.x * (THREADS / 32) + threadIdx.x / 32, n = warp / (down * across);
    if (n >= count) return;
    const int number = warp - n * down * across, left = 3 + number % across * cell, top = 3 + number / across * cell;
    const i64 slot = n * slots + first + number;
    const Blob blob = strongest_blob(levels + n * height * width, height, width, left, top, cell, least);
    if (LANE < 2) points[2 * slot + LANE] = ((LANE ? blob.y : blob.x) + 0.5f) * scale - 0.5f;
    if (blob.found)
        describe(halves + n * (height / 2) * (width / 2), height / 2, width / 2, (blob.x + 0.5f) * 0.5f - 0.5f,
                 (blob.y + 0.5f) * 0.5f - 0.5f, ring, patch, length, largest, descriptors + slot * PATCH);
    else
        for (int k = LANE; k < PATCH; k += 32) descriptors[slot * PATCH + k] = 0.0f;
}
