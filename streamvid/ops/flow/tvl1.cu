// TV-L1's steps. Images and flows are float (N, 2, H, W), and exposures (N, 3).
// The dual variables are (N, 4, H, W), and multiplied by theta.

KERNEL grey(const u8* frames, float* pairs, int slot, int channels, int size) {
    PIXEL(n, i, size);
    pairs[(2 * n + slot) * size + i] = to_grey(frames + n * channels * size + i, channels, size);
}

// A pixel of an image whose border is repeated.
DEVICE float pixel(const float* image, int height, int width, int x, int y) {
    return image[min(max(y, 0), height - 1) * width + min(max(x, 0), width - 1)];
}

KERNEL halve(const float* images, float* out, int height, int width, int new_height, int new_width) {
    PIXEL(plane, i, new_height * new_width);
    const int x = i % new_width * 2 - 1, y = i / new_width * 2 - 1;
    float sum = 0.0f;
    UNROLLED(down, 4) UNROLLED(right, 4) {
        const float weight = (down % 3 ? 3.0f : 1.0f) * (right % 3 ? 3.0f : 1.0f);
        sum += weight * pixel(images + plane * height * width, height, width, x + right, y + down);
    }
    out[plane * new_height * new_width + i] = sum / 64.0f;
}

KERNEL enlarge(const float* flow, float* out, int height, int width, int new_height, int new_width) {
    PIXEL(plane, i, new_height * new_width);
    const float x = i % new_width * 0.5f - 0.25f, y = i / new_width * 0.5f - 0.25f;
    out[plane * new_height * new_width + i] = 2.0f * bilinear(flow + plane * height * width, height, width, x, y);
}

// Weighted sums over two pictures. `finish` turns them into means, variances and the covariance.
struct Moments {
    float weight = 0.0f, a = 0.0f, b = 0.0f, aa = 0.0f, bb = 0.0f, ab = 0.0f;

    DEVICE void add(float w, float first, float second) {
        weight += w, a += w * first, b += w * second;
        aa += w * first * first, bb += w * second * second, ab += w * first * second;
    }

    DEVICE void finish() {
        const float share = 1.0f / fmaxf(weight, 1e-20f);
        a *= share, b *= share;
        aa = fmaxf(aa * share - a * a, 0.0f), bb = fmaxf(bb * share - b * b, 0.0f), ab = ab * share - a * b;
    }
};

// A block takes one pair, and its threads the shifts. `rules.Search` has the rule. Here and in `expose`, levels
// count from each picture's first, to spare float's digits.
KERNEL start(const float* pairs, float* flow, float* exposure, int height, int width, int right, int down, float slack,
             float penalty, float floor) {
    const i64 n = blockIdx.x;
    const int size = height * width, across = 2 * right + 1, shifts = across * (2 * down + 1);
    const float *first = pairs + 2 * n * size, *second = first + size;
    float least = 3e38f;
    int best = shifts;
    for (int shift = threadIdx.x; shift < shifts; shift += THREADS) {
        const int dx = shift % across - right, dy = shift / across - down;
        Moments m;
        for (int y = max(-dy, 0); y < height - max(dy, 0); ++y)
            for (int x = max(-dx, 0); x < width - max(dx, 0); ++x)
                m.add(1.0f, first[y * width + x] - *first, second[(y + dy) * width + x + dx] - *second);
        m.finish();
        const float correlation = (dx || dy ? m.ab : m.ab + floor) / sqrtf((m.aa + floor) * (m.bb + floor));
        const float x = (float)dx / width, y = (float)dy / height;
        const float cost = (1.0f + slack - correlation) * (1.0f + penalty * sqrtf(x * x + y * y));
        if (cost < least) least = cost, best = shift;
    }
    const bool wins = -least == reduce_block(-least, Greatest());
    best = -reduce_block(wins ? -best : -shifts, Greatest());
    for (int i = threadIdx.x; i < size; i += THREADS) {
        flow[2 * n * size + i] = best % across - right;
        flow[(2 * n + 1) * size + i] = best / across - down;
    }
    if (threadIdx.x < 3) exposure[3 * n + threadIdx.x] = threadIdx.x < 2;
}

// 1 for a pixel that its flow takes to (x, y) in the frame. The others say nothing about the flow.
DEVICE float seen(float x, float y, int height, int width) {
    return fminf(fminf(x, width - 1 - x), fminf(y, height - 1 - y)) + 0.5f < 0.0f ? 0.0f : 1.0f;
}

// A block fits one pair's exposure, by one step of reweighting. `rules.Level` has the rule.
KERNEL expose(const float* pairs, const float* flow, float* exposure, int height, int width, float outlier) {
    const i64 n = blockIdx.x;
    const int size = height * width;
    const float *first = pairs + 2 * n * size, *second = first + size;
    float* e = exposure + 3 * n;
    Moments m;
    for (int i = threadIdx.x; i < size; i += THREADS) {
        const float x = i % width + flow[2 * n * size + i], y = i / width + flow[(2 * n + 1) * size + i];
        const float a = first[i], b = bilinear(second, height, width, x, y);
        const float miss = (b * e[1] - a * e[0] - e[2]) / outlier;
        m.add(seen(x, y, height, width) / (1.0f + miss * miss), a - *first, b - *second);
    }
    m.weight = reduce_block(m.weight, Sum());
    m.a = reduce_block(m.a, Sum()), m.aa = reduce_block(m.aa, Sum());
    m.b = reduce_block(m.b, Sum()), m.bb = reduce_block(m.bb, Sum());
    if (threadIdx.x) return;
    m.finish();
    const float ratio = sqrtf((m.bb + 0.01f) / (m.aa + 0.01f));
    e[0] = fminf(ratio, 1.0f), e[1] = fminf(1.0f / ratio, 1.0f);
    e[2] = (m.b + *second) * e[1] - (m.a + *first) * e[0];
}

// Of one pair, by a whole block.
DEVICE float roughness(const float* pair, const float* flow, const float* e, int height, int width) {
    const int size = height * width;
    float steps = 0.0f, weights = 0.0f;
    for (int i = threadIdx.x; i < size - width; i += THREADS) {
        if (i % width == width - 1) continue;
        float residual[3], weight = 1.0f;
        UNROLLED(k, 3) {
            const int at = i + (k == 2 ? width : k);
            const float x = at % width + flow[at], y = at / width + flow[size + at];
            residual[k] = bilinear(pair + size, height, width, x, y) * e[1] - pair[at] * e[0];
            weight *= seen(x, y, height, width);
        }
        steps += weight * (fabsf(residual[1] - residual[0]) + fabsf(residual[2] - residual[0])), weights += weight;
    }
    steps = reduce_block(steps, Sum());
    return steps / fmaxf(reduce_block(weights, Sum()), 1.0f);
}

// A block takes one pair. `rules.Choice` has the rule.
KERNEL choose(const float* pairs, float* flow, const float* exposure, int height, int width, const float* rival,
              float share, float floor) {
    const i64 n = blockIdx.x, at = 2 * n * height * width;
    const float own = roughness(pairs + at, flow + at, exposure + 3 * n, height, width);
    const float other = roughness(pairs + at, rival + at, exposure + 3 * n, height, width);
    if (other + floor >= share * own) return;
    for (int i = threadIdx.x; i < 2 * height * width; i += THREADS) flow[at + i] = rival[at + i];
}

DEVICE float evidence(const float* pair, const float* e, int height, int width, int i, float flat) {
    const int x = i % width, y = i / width, size = height * width;
    float gx = 0.0f, gy = 0.0f;
    UNROLLED(c, 2) {
        const float* here = pair + c * size + i;
        gx += (here[x < width - 1] - here[-(x > 0)]) * 0.25f * e[c];
        gy += (here[y < height - 1 ? width : 0] - here[y > 0 ? -width : 0]) * 0.25f * e[c];
    }
    const float change = pair[size + i] * e[1] - pair[i] * e[0] - e[2];
    return fminf((gx * gx + gy * gy + change * change) / (flat * flat), 1.0f);
}

// A block takes one pair. `rules.Calm` has the rule.
KERNEL calm(const float* pairs, float* flow, const float* exposure, int height, int width, float flat,
            float least_evidence, float least_speed) {
    const i64 n = blockIdx.x;
    const int size = height * width;
    float *u = flow + 2 * n * size, *v = u + size, weight = 0.0f, speed = 0.0f;
    for (int i = threadIdx.x; i < size; i += THREADS) {
        const float here = evidence(pairs + 2 * n * size, exposure + 3 * n, height, width, i, flat);
        weight += here, speed += here * (fabsf(u[i]) + fabsf(v[i]));
    }
    weight = reduce_block(weight, Sum());
    speed = reduce_block(speed, Sum()) / fmaxf(weight, 1e-20f);
    const float moving =
        clamp(weight / size / least_evidence - 1.0f, 0.0f, 1.0f) * clamp(speed / least_speed - 1.0f, 0.0f, 1.0f);
    for (int i = threadIdx.x; i < size; i += THREADS) {
        const float kept = fmaxf(evidence(pairs + 2 * n * size, exposure + 3 * n, height, width, i, flat), moving);
        u[i] *= kept, v[i] *= kept;
    }
}

// `mixed` (N, 2, H, W) is the sum and the residual of the exposed pictures, the second warped by the flow.
KERNEL warp(const float* pairs, const float* flow, const float* exposure, float* mixed, int height, int width) {
    const int size = height * width;
    PIXEL(n, i, size);
    const float x = i % width + flow[2 * n * size + i], y = i / width + flow[(2 * n + 1) * size + i];
    const float a = pairs[2 * n * size + i] * exposure[3 * n];
    const float b = bilinear(pairs + (2 * n + 1) * size, height, width, x, y) * exposure[3 * n + 1];
    mixed[2 * n * size + i] = a + b;
    mixed[(2 * n + 1) * size + i] = (b - a - exposure[3 * n + 2]) * seen(x, y, height, width);
}

KERNEL sum_columns(const float* images, float* sums, int height, int width, int radius) {
    PIXEL(plane, i, height * width);
    float sum = 0.0f;
    for (int k = -radius; k <= radius; ++k)
        sum += pixel(images + plane * height * width, height, width, i % width, i / width + k);
    sums[plane * height * width + i] = sum;
}

KERNEL subtract_means(float* images, const float* sums, int height, int width, int radius) {
    PIXEL(plane, i, height * width);
    float sum = 0.0f;
    for (int k = -radius; k <= radius; ++k)
        sum += pixel(sums + plane * height * width, height, width, i % width + k, i / width);
    images[plane * height * width + i] -= sum / ((2 * radius + 1) * (2 * radius + 1));
}

// Of half the image, along (dx, dy).
DEVICE float derivative(const float* image, int height, int width, int x, int y, int dx, int dy) {
    float steps[2];
    UNROLLED(k, 2) {
        const int right = (k + 1) * dx, down = (k + 1) * dy;
        steps[k] = pixel(image, height, width, x + right, y + down) - pixel(image, height, width, x - right, y - down);
    }
    return steps[0] * (8.0f / 24.0f) - steps[1] * (1.0f / 24.0f);
}

// terms (N, 3, H, W) are the gradient's x and y and the residual at zero flow.
KERNEL linearise(const float* mixed, const float* flow, float* terms, int height, int width) {
    const int size = height * width;
    PIXEL(n, i, size);
    const int x = i % width, y = i / width;
    const float u = flow[2 * n * size + i], v = flow[(2 * n + 1) * size + i];
    const float inside = seen(x + u, y + v, height, width);
    const float gx = derivative(mixed + 2 * n * size, height, width, x, y, 1, 0) * inside;
    const float gy = derivative(mixed + 2 * n * size, height, width, x, y, 0, 1) * inside;
    terms[3 * n * size + i] = gx;
    terms[(3 * n + 1) * size + i] = gy;
    terms[(3 * n + 2) * size + i] = mixed[(2 * n + 1) * size + i] - gx * u - gy * v;
}

// One block runs many iterations on a TILE x TILE window. Each thread keeps a patch of pixels in registers,
// and only the patches' edges pass through shared memory. Each iteration spoils one more pixel inward from a
// window edge that is not the image's, so windows overlap by 2 * halo and write back only their cores.
#define ACROSS (TILE / PATCH_WIDTH)
#define TILE_THREADS (ACROSS * (TILE / PATCH_HEIGHT))

KERNEL iterate(const float* terms, const float* flow, const float* dual, float* new_flow, float* new_dual, int height,
               int width, int tiles_down, int tiles_across, int halo, int done, int iterations, float reach,
               float theta, float tau) {
    __shared__ float u_left[2][PATCH_HEIGHT][TILE_THREADS], u_top[2][PATCH_WIDTH][TILE_THREADS];
    __shared__ float p_right[2][PATCH_HEIGHT][TILE_THREADS], p_bottom[2][PATCH_WIDTH][TILE_THREADS];
    float u[2][PATCH_HEIGHT][PATCH_WIDTH], px[2][PATCH_HEIGHT][PATCH_WIDTH], py[2][PATCH_HEIGHT][PATCH_WIDTH];
    float g[2][PATCH_HEIGHT][PATCH_WIDTH], rho[PATCH_HEIGHT][PATCH_WIDTH], weight[PATCH_HEIGHT][PATCH_WIDTH];

    const int t = threadIdx.x, size = height * width;
    const int tile_x = blockIdx.x % tiles_across, tile_y = blockIdx.x / tiles_across % tiles_down;
    const i64 n = blockIdx.x / (tiles_across * tiles_down);
    const int in_x = t % ACROSS * PATCH_WIDTH, in_y = t / ACROSS * PATCH_HEIGHT;
    const int x0 = tile_x * (TILE - 2 * halo) + in_x, y0 = tile_y * (TILE - 2 * halo) + in_y;
    const bool active = x0 < width && y0 < height;
    const bool has_right = in_x + PATCH_WIDTH < TILE && x0 + PATCH_WIDTH < width;
    const bool has_below = in_y + PATCH_HEIGHT < TILE && y0 + PATCH_HEIGHT < height;

    UNROLLED(y, PATCH_HEIGHT) UNROLLED(x, PATCH_WIDTH) {
        const bool inside = x0 + x < width && y0 + y < height;
        const int i = (y0 + y) * width + x0 + x;
        UNROLLED(c, 2) {
            u[c][y][x] = inside ? flow[(2 * n + c) * size + i] : 0.0f;
            px[c][y][x] = inside && done ? dual[(4 * n + 2 * c) * size + i] : 0.0f;
            py[c][y][x] = inside && done ? dual[(4 * n + 2 * c + 1) * size + i] : 0.0f;
            g[c][y][x] = inside ? terms[(3 * n + c) * size + i] : 0.0f;
        }
        rho[y][x] = inside ? terms[(3 * n + 2) * size + i] : 0.0f;
        weight[y][x] = -1.0f / (g[0][y][x] * g[0][y][x] + g[1][y][x] * g[1][y][x] + 1.0f);
    }

    for (int iteration = 0; iteration < iterations; ++iteration) {
        if (active) UNROLLED(c, 2) {
            UNROLLED(y, PATCH_HEIGHT) u_left[c][y][t] = u[c][y][0];
            UNROLLED(x, PATCH_WIDTH) u_top[c][x][t] = u[c][0][x];
        }
        __syncthreads();
        if (active) UNROLLED(y, PATCH_HEIGHT) UNROLLED(x, PATCH_WIDTH) UNROLLED(c, 2) {
            const float here = u[c][y][x];
            const float right = x + 1 < PATCH_WIDTH ? u[c][y][min(x + 1, PATCH_WIDTH - 1)]
                                : has_right         ? u_left[c][y][t + 1] : here;
            const float below = y + 1 < PATCH_HEIGHT ? u[c][min(y + 1, PATCH_HEIGHT - 1)][x]
                                : has_below          ? u_top[c][x][t + ACROSS] : here;
            px[c][y][x] = clamp(px[c][y][x] + (right - here) * (x0 + x < width - 1 ? tau : 0.0f), -theta, theta);
            py[c][y][x] = clamp(py[c][y][x] + (below - here) * (y0 + y < height - 1 ? tau : 0.0f), -theta, theta);
            if (x == PATCH_WIDTH - 1) p_right[c][y][t] = px[c][y][x];
            if (y == PATCH_HEIGHT - 1) p_bottom[c][x][t] = py[c][y][x];
        }
        __syncthreads();
        if (active) UNROLLED(y, PATCH_HEIGHT) UNROLLED(x, PATCH_WIDTH) {
            const float residual = rho[y][x] + g[0][y][x] * u[0][y][x] + g[1][y][x] * u[1][y][x];
            const float pull = clamp(residual * weight[y][x], -reach, reach);
            UNROLLED(c, 2) {
                const float left = x ? px[c][y][max(x - 1, 0)] : in_x ? p_right[c][y][t - 1] : 0.0f;
                const float above = y ? py[c][max(y - 1, 0)][x] : in_y ? p_bottom[c][x][t - ACROSS] : 0.0f;
                u[c][y][x] += pull * g[c][y][x] + (px[c][y][x] - left + (py[c][y][x] - above));
            }
        }
    }

    UNROLLED(y, PATCH_HEIGHT) UNROLLED(x, PATCH_WIDTH) {
        const bool in_core = (tile_x == 0 || in_x + x >= halo) && (tile_y == 0 || in_y + y >= halo) &&
                             (tile_x == tiles_across - 1 || in_x + x < TILE - halo) &&
                             (tile_y == tiles_down - 1 || in_y + y < TILE - halo);
        const int i = (y0 + y) * width + x0 + x;
        if (in_core && x0 + x < width && y0 + y < height) UNROLLED(c, 2) {
            new_flow[(2 * n + c) * size + i] = u[c][y][x];
            new_dual[(4 * n + 2 * c) * size + i] = px[c][y][x];
            new_dual[(4 * n + 2 * c + 1) * size + i] = py[c][y][x];
        }
    }
}

DEVICE float middle(float a, float b, float c) { return fmaxf(fminf(a, b), fminf(fmaxf(a, b), c)); }

KERNEL median(const float* flow, float* out, int height, int width) {
    PIXEL(plane, i, height * width);
    const int x = i % width, y = i / width;
    float low = -3e38f, high = 3e38f, middles[3];
    UNROLLED(k, 3) {
        const float* row = flow + (plane * height + min(max(y + k - 1, 0), height - 1)) * width;
        const float a = row[max(x - 1, 0)], b = row[x], c = row[min(x + 1, width - 1)];
        low = fmaxf(low, fminf(fminf(a, b), c));
        high = fminf(high, fmaxf(fmaxf(a, b), c));
        middles[k] = middle(a, b, c);
    }
    out[plane * height * width + i] = middle(low, middle(middles[0], middles[1], middles[2]), high);
}
