// RANSAC's steps. `Rules` is the class of that name in `rules.py`. A matrix is its first eight elements, the ninth
// being 1, and it works on coordinates that are centred and divided by `unit`.

struct Rules {
    double centre_x, centre_y, unit, half_width, half_height, tight, loose, inlier, reach;
    double least_noise, first_noise, greatest_noise, tilt, refinements;
    double least_inliers, least_share, greatest_stretch, least_stretch;
};

template <class Real>
struct Match {
    Real x, y, to_x, to_y;
};

// One row of matches.
struct Problem {
    const float *source, *target;
    float centre_x, centre_y, gain;

    DEVICE Problem(const float* sources, const float* targets, int size, const Rules& rules)
        : source(sources + 2ll * blockIdx.x * size), target(targets + 2ll * blockIdx.x * size),
          centre_x(rules.centre_x), centre_y(rules.centre_y), gain(1.0 / rules.unit) {}

    template <class Real>
    DEVICE Match<Real> at(int m) const {
        return {(source[2 * m] - centre_x) * gain, (source[2 * m + 1] - centre_y) * gain,
                (target[2 * m] - centre_x) * gain, (target[2 * m + 1] - centre_y) * gain};
    }
};

template <class Real>
DEVICE Real squared_error(const Real (&h)[8], Match<Real> match) {
    const Real scale = 1 / (h[6] * match.x + h[7] * match.y + 1);
    const Real dx = (h[0] * match.x + h[1] * match.y + h[2]) * scale - match.to_x;
    const Real dy = (h[3] * match.x + h[4] * match.y + h[5]) * scale - match.to_y;
    return dx * dx + dy * dy;
}

// The matrix through four matches, by the fourth's projective coordinates in the triangle of the others.
DEVICE void through_four(const Match<float> (&four)[4], float (&h)[8]) {
    float sum[9] = {};
    UNROLLED(i, 3) {
        const Match<float> a = four[(i + 1) % 3], b = four[(i + 2) % 3], last = four[3];
        const float line[3] = {a.y - b.y, b.x - a.x, a.x * b.y - a.y * b.x};
        const float above = (a.to_y - b.to_y) * last.to_x + (b.to_x - a.to_x) * last.to_y + (a.to_x * b.to_y - a.to_y * b.to_x);
        const float weight = above / (line[0] * last.x + line[1] * last.y + line[2]);
        const float corner[3] = {four[i].to_x * weight, four[i].to_y * weight, weight};
        UNROLLED(k, 9) sum[k] += corner[k / 3] * line[k % 3];
    }
    UNROLLED(k, 8) h[k] = sum[k] / sum[8];
}

// A block for each problem, and a thread for each of the THREADS samples. Among equal scores the first wins.
KERNEL choose(const float* __restrict__ sources, const float* __restrict__ targets, const u8* __restrict__ valid,
              const double* __restrict__ samples, const Rules* __restrict__ rules, float* chosen, int size) {
    const Problem problem(sources, targets, size, *rules);
    valid += (i64)blockIdx.x * size;
    int count = 0;
    for (int m = threadIdx.x; m < size; m += THREADS) count += valid[m];
    count = reduce_block(count, Sum());

    Match<float> four[4];
    UNROLLED(i, 4) four[i] = problem.at<float>((int)(samples[4 * threadIdx.x + i] * count));
    float h[8], support = 0.0f;
    through_four(four, h);
    const float tight = 1.0 / (rules->tight * rules->tight), loose = 1.0 / (rules->loose * rules->loose);
#pragma unroll 4
    for (int m = 0; m < count; ++m) {
        const float error = squared_error(h, problem.at<float>(m));
        support += fmaxf(1.0f - error * tight, 0.0f) + fmaxf(1.0f - error * loose, 0.0f);  // NaN counts as 0.
    }
    const float best = reduce_block(support, Greatest());
    const int winner = -reduce_block(support == best ? -(int)threadIdx.x : -THREADS, Greatest());
    if (threadIdx.x == winner) UNROLLED(k, 8) chosen[8ll * blockIdx.x + k] = h[k];
}

// An element of the linear fit's 9 x 9 normal equations, from the sums of each factor times each term.
DEVICE double normal(const double (&sums)[4][6], int i, int j) {
    const int low = min(i % 3, j % 3), high = max(i % 3, j % 3), term = low + high + (low > 0);
    const int first = min(i, j) / 3, last = max(i, j) / 3;
    return last == 2 ? sums[first + 1][term] : first == last ? sums[0][term] : 0.0;
}

// The system is symmetric and positive, so its upper half is eliminated with no pivoting.
DEVICE void solve(const double (&sums)[4][6], double ridge, double (&h)[8]) {
    double system[8][9];
    UNROLLED(i, 8) UNROLLED(j, 9) system[i][j] = normal(sums, i, j);
    system[6][6] += ridge, system[7][7] += ridge;
    UNROLLED(k, 8) {
        system[k][k] = 1.0 / system[k][k];
        UNROLLED(i, 8) UNROLLED(j, 9) if (i > k && j >= i) system[i][j] -= system[k][i] * system[k][k] * system[k][j];
    }
    UNROLLED(step, 8) {
        const int i = 7 - step;
        h[i] = -system[i][8];
        UNROLLED(j, 8) if (j > i) h[i] -= system[i][j] * h[j];
        h[i] *= system[i][i];
    }
}

DEVICE bool is_tame(const double (&h)[8], const Rules& rules) {
    bool tame = true;
    UNROLLED(corner, 4) {
        const double x = corner % 2 ? rules.half_width : -rules.half_width;
        const double y = corner / 2 ? rules.half_height : -rules.half_height;
        const double w = h[6] * x + h[7] * y + 1.0;
        const double to_x = (h[0] * x + h[1] * y + h[2]) / w, to_y = (h[3] * x + h[4] * y + h[5]) / w;
        const double a = h[0] - h[6] * to_x, b = h[1] - h[7] * to_x, c = h[3] - h[6] * to_y, d = h[4] - h[7] * to_y;
        const double turning = sqrt((a + d) * (a + d) + (c - b) * (c - b)) / (2.0 * w);
        const double mirroring = sqrt((a - d) * (a - d) + (c + b) * (c + b)) / (2.0 * w);
        tame &= w > 0.0 && turning + mirroring < rules.greatest_stretch && turning - mirroring > rules.least_stretch;
    }
    return tame;
}

DEVICE void to_pixels(const double (&h)[8], const Rules& rules, double (&m)[9]) {
    UNROLLED(row, 3) {
        m[3 * row] = h[3 * row], m[3 * row + 1] = h[3 * row + 1];
        m[3 * row + 2] = (row < 2 ? h[min(3 * row + 2, 7)] : 1.0) * rules.unit - h[3 * row] * rules.centre_x -
                         h[3 * row + 1] * rules.centre_y;
    }
    UNROLLED(k, 3) m[k] = m[k] * rules.unit + m[6 + k] * rules.centre_x;
    UNROLLED(k, 3) m[3 + k] = m[3 + k] * rules.unit + m[6 + k] * rules.centre_y;
}

// A block of one warp for each problem. Lanes share the matches, and each then solves the same equations.
KERNEL refine(const float* __restrict__ sources, const float* __restrict__ targets, const u8* __restrict__ valid,
              const float* __restrict__ chosen, const Rules* __restrict__ all_rules, float* matrices, u8* ok,
              float* shares, int size) {
    const Rules& rules = *all_rules;
    const Problem problem(sources, targets, size, rules);
    const i64 n = blockIdx.x;
    valid += n * size;
    const double reach = rules.reach * rules.reach;
    double h[8], noise = rules.first_noise * rules.first_noise;
    UNROLLED(k, 8) h[k] = chosen[8 * n + k];

    for (int round = 0; round < rules.refinements; ++round) {
        double sums[4][6] = {}, spread = 0.0;
        for (int m = LANE; m < size; m += 32) {
            const Match<double> p = problem.at<double>(m);
            const double error = squared_error(h, p);
            if (!valid[m] || !(error < reach)) continue;
            const double root = (1.0 - error / reach) / (1.0 + error / noise), weight = root * root;
            const double factors[4] = {1.0, -p.to_x, -p.to_y, p.to_x * p.to_x + p.to_y * p.to_y};
            const double terms[6] = {p.x * p.x, p.x * p.y, p.x, p.y * p.y, p.y, 1.0};
            UNROLLED(f, 4) UNROLLED(t, 6) sums[f][t] += weight * factors[f] * terms[t];
            spread += weight * error;
        }
        UNROLLED(f, 4) UNROLLED(t, 6) sums[f][t] = reduce_warp(sums[f][t], Sum());
        noise = 5.0 * reduce_warp(spread, Sum()) / sums[0][5];
        noise = fmin(fmax(noise, rules.least_noise * rules.least_noise), rules.greatest_noise * rules.greatest_noise);
        solve(sums, noise / (rules.tilt * rules.tilt), h);
    }

    int count = 0, inliers = 0;
    for (int m = LANE; m < size; m += 32) {
        count += valid[m];
        inliers += valid[m] && squared_error(h, problem.at<double>(m)) < rules.inlier * rules.inlier;
    }
    count = reduce_warp(count, Sum()), inliers = reduce_warp(inliers, Sum());
    if (LANE) return;
    const double share = (double)inliers / max(count, 1);
    const bool trusted = inliers >= rules.least_inliers && share >= rules.least_share && is_tame(h, rules);
    double m[9];
    to_pixels(h, rules, m);
    UNROLLED(k, 9) matrices[9 * n + k] = trusted ? m[k] / m[8] : k % 4 == 0;
    ok[n] = trusted, shares[n] = share;
}
