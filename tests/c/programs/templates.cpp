#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <numeric>

namespace filters {
struct Window {
    int low, high;
    int clamp(int x) const { return std::min(std::max(x, low), high); }
};

template <typename T, std::size_t N> T kernel(std::array<T, N> &values, const Window &window) {
    for (T &value : values) value = window.clamp(std::abs(value));
    std::reverse(values.begin(), values.end());
    std::transform(values.begin(), values.end() - 1, values.begin() + 1, values.begin(), [&](T a, T b) { return a - b * window.low; });
    return std::accumulate(values.begin(), values.end(), T{}) + *std::max_element(values.begin(), values.end());
}
} // namespace filters

int main() {
    std::array<int, 6> whole{-9, 4, 1, -3, 20, 7};
    std::array<float, 3> real{2.5f, -11, 0};
    std::printf("%d\n", filters::kernel(whole, {2, 8}));
    std::printf("%g\n", filters::kernel(real, {1, 5}));
    std::printf("%d %d %g\n", whole[0], whole[4], real[1]);
}
