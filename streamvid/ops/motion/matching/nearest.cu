// The nearest-neighbour search. A block takes TILE sources of one pair through all of its targets, TILE at a time.
// Each thread holds 8 x 8 products in registers, so the matrix of products is never stored. A block has
// (TILE / 8)^2 threads, and PACK is 4.

#define DEPTH 32  // Elements of each descriptor that are in shared memory at once.
#define SIDE (TILE / 8)

// tile[k] holds element k of every slot. Its padding spreads the writes over the banks.
typedef Pack<float> Tile[DEPTH][TILE / PACK + 1];

DEVICE void load(Tile& tile, const float* descriptors, int first, int slots, int start, int size) {
    const int k = threadIdx.x % DEPTH;
#pragma unroll 4
    for (int slot = threadIdx.x / DEPTH; slot < TILE; slot += THREADS / DEPTH) {
        const bool inside = first + slot < slots && start + k < size;
        tile[k][slot / PACK].at[slot % PACK] = inside ? descriptors[(i64)(first + slot) * size + start + k] : 0.0f;
    }
}

// A thread's eight rows, or columns, are one pack in each half of the tile.
DEVICE int place(int thread, int i) { return (i / PACK * SIDE + thread) * PACK + i % PACK; }

// `target_best` starts at zero. Floats that are not negative have the order of their bits.
KERNEL nearest(const float* __restrict__ sources, const float* __restrict__ targets, i64* nearest_out, float* best_out,
               float* second_out, int* target_best, int source_slots, int target_slots, int size) {
    __shared__ Tile rows, columns;
    __shared__ int column_best[TILE];
    const int tiles = (source_slots + TILE - 1) / TILE, top = blockIdx.x % tiles * TILE;
    const i64 n = blockIdx.x / tiles;
    const int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE;
    float best[8] = {}, second[8] = {};
    int index[8] = {};

    for (int left = 0; left < target_slots; left += TILE) {
        float products[8][8] = {};
        if (threadIdx.x < TILE) column_best[threadIdx.x] = 0;
        for (int start = 0; start < size; start += DEPTH) {
            load(rows, sources + n * source_slots * size, top, source_slots, start, size);
            load(columns, targets + n * target_slots * size, left, target_slots, start, size);
            __syncthreads();
#pragma unroll 2
            for (int k = 0; k < min(DEPTH, size - start); ++k) {
                const Pack<float> a[2] = {rows[k][y], rows[k][SIDE + y]}, b[2] = {columns[k][x], columns[k][SIDE + x]};
                UNROLLED(i, 8) UNROLLED(j, 8) products[i][j] += a[i / PACK].at[i % PACK] * b[j / PACK].at[j % PACK];
            }
            __syncthreads();
        }
        UNROLLED(j, 8) {
            float greatest = 0.0f;
            UNROLLED(i, 8) {
                const float product = products[i][j];
                greatest = fmaxf(greatest, product);
                second[i] = fmaxf(second[i], fminf(best[i], product));
                if (product > best[i]) best[i] = product, index[i] = left + place(x, j);
            }
            atomicMax(&column_best[place(x, j)], __float_as_int(greatest));
        }
        __syncthreads();
        if (threadIdx.x < TILE && left + threadIdx.x < target_slots)
            atomicMax(&target_best[n * target_slots + left + threadIdx.x], column_best[threadIdx.x]);
    }

    // The threads that share a row are neighbours in a warp. Among equal products the first target wins.
    UNROLLED(i, 8) {
        for (int distance = SIDE / 2; distance; distance /= 2) {
            const float other = exchange(best[i], distance);
            const int other_index = exchange(index[i], distance);
            second[i] = fmaxf(fmaxf(second[i], exchange(second[i], distance)), fminf(best[i], other));
            if (other > best[i] || (other == best[i] && other_index < index[i])) best[i] = other, index[i] = other_index;
        }
        const i64 slot = n * source_slots + top + place(y, i);
        if (x == 0 && top + place(y, i) < source_slots)
            nearest_out[slot] = index[i], best_out[slot] = best[i], second_out[slot] = second[i];
    }
}
