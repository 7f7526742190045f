// TV-L1's steps. Images and flows are float (N, 2, H, W), and the dual variables (N, 4, H, W).

KERNEL grey(const u8* frames, float* pairs, int slot, int channels, int size) {
    PIXEL(n, i, size);
    pairs[(2 * n + slot) * size + i] = to_grey(frames + n * channels * size + i, channels, size);
}

KERNEL resize(const float* images, float* out, int height, int width, int new_height, int new_width,
              float first_gain, float second_gain) {
    PIXEL(plane, i, new_height * new_width);
    const float x = (i % new_width + 0.5f) * ((float)width / new_width) - 0.5f;
    const float y = (i / new_width + 0.5f) * ((float)height / new_height) - 0.5f;
    out[plane * new_height * new_width + i] =
        bilinear(images + plane * height * width, height, width, x, y) * (plane % 2 ? second_gain : first_gain);
}

// blend (N, H, W) is the first image plus the second, warped by the flow.
KERNEL warp(const float* pairs, const float* flow, float* blend, int height, int width) {
    const int size = height * width;
    PIXEL(n, i, size);
    const float x = i % width + flow[2 * n * size + i], y = i / width + flow[(2 * n + 1) * size + i];
    blend[n * size + i] = pairs[2 * n * size + i] + bilinear(pairs + (2 * n + 1) * size, height, width, x, y);
}

// terms (N, 3, H, W) are the gradient's x and y and the residual at zero flow.
KERNEL linearise(const float* pairs, const float* flow, const float* blend, float* terms, int height, int width) {
    const int size = height * width;
    PIXEL(n, i, size);
    const int x = i % width, y = i / width;
    const float u = flow[2 * n * size + i], v = flow[(2 * n + 1) * size + i];
    const float* here = blend + n * size + i;
    // A pixel that has left the frame says nothing about the flow.
    const float margin = fminf(fminf(x + u, width - 1 - x - u), fminf(y + v, height - 1 - y - v));
    const float scale = margin + 0.5f < 0.0f ? 0.0f : 0.25f;
    const float gx = (here[x < width - 1] - here[-(x > 0)]) * scale;
    const float gy = (here[y < height - 1 ? width : 0] - here[y > 0 ? -width : 0]) * scale;
    terms[3 * n * size + i] = gx;
    terms[(3 * n + 1) * size + i] = gy;
    terms[(3 * n + 2) * size + i] = *here - 2.0f * pairs[2 * n * size + i] - gx * u - gy * v;
}

// One block runs many iterations on a TILE x TILE window. Each thread keeps a patch of pixels in registers,
// and only the patches' edges pass through shared memory. Each iteration spoils one more pixel inward from a
// window edge that is not the image's, so windows overlap by 2 * halo and write back only their cores.
#define ACROSS (TILE / PATCH_WIDTH)
#define TILE_THREADS (ACROSS * (TILE / PATCH_HEIGHT))

KERNEL iterate(const float* terms, const float* flow, const float* dual, float* new_flow, float* new_dual, int height,
               int width, int tiles_down, int tiles_across, int halo, int iterations, float reach, float theta,
               float dual_step) {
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
            px[c][y][x] = inside ? dual[(4 * n + 2 * c) * size + i] : 0.0f;
            py[c][y][x] = inside ? dual[(4 * n + 2 * c + 1) * size + i] : 0.0f;
            g[c][y][x] = inside ? terms[(3 * n + c) * size + i] : 0.0f;
        }
        rho[y][x] = inside ? terms[(3 * n + 2) * size + i] : 0.0f;
        weight[y][x] = -1.0f / (g[0][y][x] * g[0][y][x] + g[1][y][x] * g[1][y][x] + 1e-6f);
    }

    for (int iteration = 0; iteration < iterations; ++iteration) {
        if (active) UNROLLED(c, 2) {
            UNROLLED(y, PATCH_HEIGHT) p_right[c][y][t] = px[c][y][PATCH_WIDTH - 1];
            UNROLLED(x, PATCH_WIDTH) p_bottom[c][x][t] = py[c][PATCH_HEIGHT - 1][x];
        }
        __syncthreads();
        if (active) UNROLLED(y, PATCH_HEIGHT) UNROLLED(x, PATCH_WIDTH) {
            const float residual = rho[y][x] + g[0][y][x] * u[0][y][x] + g[1][y][x] * u[1][y][x];
            const float pull = clamp(residual * weight[y][x], -reach, reach);
            UNROLLED(c, 2) {
                const float left = x ? px[c][y][max(x - 1, 0)] : in_x ? p_right[c][y][t - 1] : 0.0f;
                const float above = y ? py[c][max(y - 1, 0)][x] : in_y ? p_bottom[c][x][t - ACROSS] : 0.0f;
                u[c][y][x] += pull * g[c][y][x] + theta * (px[c][y][x] - left + (py[c][y][x] - above));
                if (x == 0) u_left[c][y][t] = u[c][y][x];
                if (y == 0) u_top[c][x][t] = u[c][y][x];
            }
        }
        __syncthreads();
        if (active) UNROLLED(y, PATCH_HEIGHT) UNROLLED(x, PATCH_WIDTH) UNROLLED(c, 2) {
            const float here = u[c][y][x];
            const float right = x + 1 < PATCH_WIDTH ? u[c][y][min(x + 1, PATCH_WIDTH - 1)]
                                : has_right         ? u_left[c][y][t + 1] : here;
            const float below = y + 1 < PATCH_HEIGHT ? u[c][min(y + 1, PATCH_HEIGHT - 1)][x]
                                : has_below          ? u_top[c][x][t + ACROSS] : here;
            const float dx = (right - here) * (x0 + x < width - 1 ? dual_step : 0.0f);
            const float dy = (below - here) * (y0 + y < height - 1 ? dual_step : 0.0f);
            const float square = 1e-20f + dx * dx + dy * dy;
            const float scale = __fdividef(1.0f, 1.0f + square * rsqrtf(square));
            px[c][y][x] = (px[c][y][x] + dx) * scale;
            py[c][y][x] = (py[c][y][x] + dy) * scale;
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
