// Cropped YUV planes to scaled planar RGB. `Planes` describes the arguments.

// Filters are padded to one number of taps with weights of zero, whose inputs may lie outside the box.
DEVICE float filter(const u8* plane, int height, int width, const int* firsts, const float* weights, int column,
                    int row, int taps) {
    float sum = 0.0f;
    for (int i = 0; i < taps; ++i) {
        const int x = min(firsts[column] + i, width - 1);
        float down = 0.0f;
        for (int j = 0; j < taps; ++j) down += plane[min(firsts[row] + j, height - 1) * width + x] * weights[row * taps + j];
        sum += down * weights[column * taps + i];
    }
    return sum;
}

KERNEL to_rgb(u8* out, const u8* __restrict__ data, const i64* __restrict__ boxes, const int* __restrict__ firsts,
              const float* __restrict__ weights, const float* __restrict__ matrices, int frames, int height, int width,
              int taps) {
    PIXEL(n, i, height * width);
    const i64 clip = n / frames, lines = width + height, *box = boxes + 5 * clip;
    const int luma = box[1] * box[2], chroma = box[3] * box[4];
    const u8* frame = data + box[0] + n % frames * (luma + 2 * chroma);
    float yuv[3];
#pragma unroll
    for (int p = 0; p < 3; ++p) {
        const int kind = p > 0;
        const i64 line = (2 * clip + kind) * lines;
        yuv[p] = filter(frame + kind * (luma + (p - 1) * chroma), box[1 + 2 * kind], box[2 + 2 * kind], firsts + line,
                        weights + line * taps, i % width, width + i / width, taps);
    }
#pragma unroll
    for (int c = 0; c < 3; ++c) {
        const float* m = matrices + (3 * clip + c) * 4;
        out[(3 * n + c) * height * width + i] = to_byte(yuv[0] * m[0] + m[3] + yuv[1] * m[1] + yuv[2] * m[2]);
    }
}
