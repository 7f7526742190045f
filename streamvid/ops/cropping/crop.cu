// A box of each clip, scaled by a triangle filter that widens when shrinking. It reads nothing outside the box.

struct Taps {
    float centre, radius;
    int first, last;

    DEVICE Taps(float start, float extent, int count, int place) {
        centre = start + (place + 0.5f) * (extent / count) - 0.5f;
        radius = fmaxf(fabsf(extent) / count, 1.0f);
        first = fmaxf(floorf(centre - radius) + 1.0f, fminf(start, start + extent));
        last = fminf(ceilf(centre + radius), fmaxf(start, start + extent)) - 1.0f;
    }

    DEVICE float weight(int at) const { return radius - fabsf(at - centre); }
};

KERNEL resized_crop(const u8* __restrict__ planes, const float* __restrict__ boxes, u8* out, int planes_per_clip,
                    int source_height, int source_width, int height, int width) {
    PIXEL(n, i, height * width);
    const float* box = boxes + n / planes_per_clip * 4;
    const u8* plane = planes + n * source_height * source_width;
    const Taps across(box[0], box[2], width, i % width), down(box[1], box[3], height, i / width);
    float sum = 0.0f, total = 0.0f;
    for (int y = down.first; y <= down.last; ++y) {
        for (int x = across.first; x <= across.last; ++x) {
            const float weight = down.weight(y) * across.weight(x);
            sum += weight * plane[y * source_width + x];
            total += weight;
        }
    }
    out[n * height * width + i] = to_byte(sum / total);
}
