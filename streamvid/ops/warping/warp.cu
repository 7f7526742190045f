// The warp. Macros: BYTES (or floats), ZEROS (or a repeated border), MASK, and PACK, the number of neighbouring
// pixels that a thread writes at once. `inverses` map output pixels to source pixels.

#if BYTES
typedef u8 Pixel;
#else
typedef float Pixel;
#endif

KERNEL warp(const Pixel* __restrict__ frames, const float* __restrict__ inverses, Pack<Pixel>* out, Pack<u8>* mask,
            int channels, int source_height, int source_width, int height, int width) {
    const int packs = height * width / PACK;
    PIXEL(n, i, packs);
    const float* m = inverses + 9 * n;
    const float y = i * PACK / width;
    float from_x[PACK], from_y[PACK], cover[PACK];
    Pack<u8> inside;
#pragma unroll
    for (int k = 0; k < PACK; ++k) {
        const float x = i * PACK % width + k, w = m[6] * x + (m[7] * y + m[8]), scale = 1.0f / w;
        from_x[k] = (m[0] * x + (m[1] * y + m[2])) * scale;
        from_y[k] = (m[3] * x + (m[4] * y + m[5])) * scale;
        // The share of the four taps that lies inside the source.
        cover[k] = w > 0.0f ? clamp(fminf(from_x[k] + 1.0f, source_width - from_x[k]), 0.0f, 1.0f) *
                                  clamp(fminf(from_y[k] + 1.0f, source_height - from_y[k]), 0.0f, 1.0f)
                            : 0.0f;
        inside.at[k] = cover[k] > 0.999f;
    }
    if (MASK) mask[n * packs + i] = inside;
    for (i64 plane = n * channels; plane < (n + 1) * channels; ++plane) {
        const Pixel* source = frames + plane * source_height * source_width;
        Pack<Pixel> result;
#pragma unroll
        for (int k = 0; k < PACK; ++k) {
            const float value = bilinear(source, source_height, source_width, from_x[k], from_y[k]) * (ZEROS ? cover[k] : 1.0f);
            result.at[k] = BYTES ? to_byte(value) : value;
        }
        out[plane * packs + i] = result;
    }
}
