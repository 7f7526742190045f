// One step of every clip. `steps` has a row for each clip; the macros name its columns and kinds, as in steps.py.

DEVICE float grey(const u8* pixel, int pixels) {
    return floorf(fmaf(0.114f, pixel[2 * pixels], fmaf(0.587f, pixel[pixels], 0.2989f * pixel[0])));
}

DEVICE u8 round_down(float a) { return (u8)clamp(a, 0.0f, 255.0f); }

DEVICE u8 blend(float value, float other, const float* step) {
    return round_down(fmaf(other, step[REST], value * step[AMOUNT]));
}

// A block of 256 makes one plane's look-up table, a level to each thread.
KERNEL tabulate(const u8* __restrict__ frames, const float* __restrict__ steps, u8* levels, int length, int height,
                int width) {
    __shared__ int counts[256];
    const i64 plane = blockIdx.x;
    const float* step = steps + plane / 3 / length * COLUMNS;
    const int kind = step[KIND], pixels = height * width, level = threadIdx.x;
    u8 result = level;
    if (kind == BRIGHTNESS) {
        result = blend(level, 0.0f, step);
    } else if (kind == POSTERIZE) {
        result = level & (0xFF00 >> (int)step[AMOUNT]);
    } else if (kind == SOLARIZE) {
        result = level < step[AMOUNT] ? level : 255 - level;
    } else if (kind == CONTRAST) {
        i64 sum = 0;
        for (int i = level; i < pixels; i += THREADS) sum += (int)grey(frames + plane / 3 * 3 * pixels + i, pixels);
        result = blend(level, (float)reduce_block(sum, Sum()) / pixels, step);
    } else if (kind == AUTOCONTRAST || kind == EQUALIZE) {
        counts[level] = 0;
        __syncthreads();
        for (int i = level; i < pixels; i += THREADS) atomicAdd(counts + frames[plane * pixels + i], 1);
        __syncthreads();
        int low = 255, high = 0, below = 0;
        for (int other = 0; other < 256; ++other) {
            if (counts[other]) low = min(low, other), high = other;
            if (other < level) below += counts[other];
        }
        const int share = (pixels - counts[high]) / 255;
        if (kind == EQUALIZE && share) result = min((below + share / 2) / share, 255);
        if (kind == AUTOCONTRAST && low < high) result = round_down((level - low) / ((high - low) * (1.0f / 255)));
    }
    levels[plane * 256 + level] = result;
}

// Hue is measured in levels, round a hexagon whose sides are `spread` long.
DEVICE void turn_hue(const u8* pixel, int pixels, float turns, u8* out) {
    const float red = pixel[0], green = pixel[pixels], blue = pixel[2 * pixels];
    const float high = fmaxf(red, fmaxf(green, blue)), spread = high - fminf(red, fminf(green, blue));
    float hue = red == high ? green - blue : green == high ? blue - red + 2 * spread : red - green + 4 * spread;
    hue += 6 * turns * spread;
    hue += hue < 0 ? 6 * spread : hue < 6 * spread ? 0.0f : -6 * spread;
    UNROLLED(c, 3) {
        const float away = fabsf(hue - 2 * c * spread);
        out[c * pixels] = round_down((high - clamp(fminf(away, 6 * spread - away) - spread, 0.0f, spread)) * (255.999f / 255));
    }
}

DEVICE u8 sharpened(const u8* pixel, int width, float rest) {
    float sum = 4.0f * *pixel;
    UNROLLED(y, 3) UNROLLED(x, 3) sum += pixel[(y - 1) * width + x - 1];
    return round_down(fmaf(floorf(sum * (1.0f / 13) + 0.5f) - *pixel, rest, *pixel));
}

KERNEL apply(const u8* __restrict__ frames, const float* __restrict__ steps, const u8* __restrict__ levels, u8* results,
             int length, int height, int width) {
    const int pixels = height * width;
    PIXEL(n, i, pixels);
    const float* step = steps + n / length * COLUMNS;
    const int kind = step[KIND], x = i % width, y = i / width;
    const u8 *frame = frames + 3 * n * pixels, *pixel = frame + i;
    u8* out = results + 3 * n * pixels + i;
    if (kind >= BRIGHTNESS && kind <= EQUALIZE) {
        UNROLLED(c, 3) out[c * pixels] = levels[(3 * n + c) * 256 + pixel[c * pixels]];
    } else if (kind == SATURATION) {
        const float other = grey(pixel, pixels);
        UNROLLED(c, 3) out[c * pixels] = blend(pixel[c * pixels], other, step);
    } else if (kind == HUE) {
        turn_hue(pixel, pixels, step[AMOUNT], out);
    } else if (kind == SHARPNESS && x > 0 && y > 0 && x < width - 1 && y < height - 1) {
        UNROLLED(c, 3) out[c * pixels] = sharpened(pixel + c * pixels, width, step[REST]);
    } else if (kind == NEAREST || kind == BILINEAR) {
        const float* m = step + INVERSE;
        const float from_x = m[0] * x + (m[1] * y + m[2]), from_y = m[3] * x + (m[4] * y + m[5]);
        if (kind == NEAREST) {
            const int column = floorf(from_x + 0.5f), row = floorf(from_y + 0.5f);
            const bool inside = column >= 0 && row >= 0 && column < width && row < height;
            UNROLLED(c, 3) out[c * pixels] = inside ? frame[c * pixels + row * width + column] : to_byte(step[FILL + c]);
        } else {
            const float cover = clamp(fminf(from_x + 1.0f, width - from_x), 0.0f, 1.0f) *
                                clamp(fminf(from_y + 1.0f, height - from_y), 0.0f, 1.0f);
            UNROLLED(c, 3) {
                const float value = bilinear(frame + c * pixels, height, width, from_x, from_y) * cover;
                out[c * pixels] = to_byte(step[FILLED] ? (value - step[FILL + c]) * cover + step[FILL + c] : value);
            }
        }
    } else {
        UNROLLED(c, 3) out[c * pixels] = pixel[c * pixels];
    }
}
