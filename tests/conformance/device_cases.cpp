// Expected values come from plain loops and from constants here, never from kernels/formulas.h.
#include <array>
#include <cmath>
#include <functional>
#include <stdexcept>
#include <string>

#include "tests/conformance/suites.h"

namespace shardcheck::conformance {
namespace {

using Doubles = std::vector<double>;

constexpr std::array kFloats{DType::kFp64, DType::kFp32, DType::kBf16, DType::kFp16};
constexpr double kInfinity = HUGE_VAL;

// One rounding to the type, after a few in the type that it computes in.
double slack(DType dtype) { return unit_roundoff(dtype) * (is_half(dtype) ? 1.01 : 16); }

void storage(Comm& /*comm*/, Device& device) {
  require_values(device, device.allocate(3, DType::kBf16), {0, 0, 0});
  require_values(device, device.allocate(0, DType::kFp32), {});
  require_values(device, filled(device, {0.1, 1e300}, DType::kFp64), {0.1, 1e300});
  require_values(device, filled(device, {1 + 0x1p-24, 1 + 0x3p-24}), {1, 1 + 0x1p-22});
  require_values(device, filled(device, {257, 259, NAN}, DType::kBf16), {256, 260, NAN});
  require_values(device, filled(device, {2049, 65520, 0x1p-24}, DType::kFp16),
                 {2048, kInfinity, 0x1p-24});
  for (const DType dtype : {DType::kInt64, DType::kInt32, DType::kUint8}) {
    const Tensor whole = filled(device, {1, 2, 3, 200}, dtype);
    device.upload(Doubles{7}, whole.slice(1, 2));
    require_values(device, whole, {1, 7, 3, 200});
  }
}

double gelu(double x) { return x * std::erfc(-x / std::sqrt(2.0)) / 2; }

void element_formulas(Comm& /*comm*/, Device& device) {
  const std::pair<Formula, double (*)(double, double)> formulas[] = {
      {Formula::kFill, [](double, double) { return 2.0; }},
      {Formula::kScale, [](double a, double) { return 2 * a; }},
      {Formula::kSum, [](double a, double b) { return 2 * a + b / 2; }},
      {Formula::kProduct, [](double a, double b) { return 2 * a * b; }},
      {Formula::kQuotient, [](double a, double b) { return a / b; }},
      {Formula::kMaximum, [](double a, double b) { return std::fmax(a, b); }},
      {Formula::kSquare, [](double a, double) { return a * a + 2; }},
      {Formula::kAddSquare, [](double a, double b) { return 2 * a + b * b / 2; }},
      {Formula::kOverRoot,
       [](double a, double b) { return a / (2 * std::sqrt(std::fmax(b, 0.25)) + 0.5); }},
      {Formula::kExpDifference, [](double a, double b) { return std::exp(a) / std::exp(b); }},
      {Formula::kLogPlus, [](double a, double b) { return std::log(a) + b; }},
      {Formula::kGelu, [](double a, double) { return gelu(a); }},
      {Formula::kGeluBackward, [](double a, double b) {
         return b * (gelu(a) / a + a * std::exp(-a * a / 2) / std::sqrt(2 * M_PI));
       }}};
  const Doubles a{0.5, -1.25, 3, 0.125};
  const Doubles b{1.5, 0.75, -2, 4};
  for (const DType dtype : kFloats) {
    for (const auto& [formula, reference] : formulas) {
      const Tensor out = filled(device, a, dtype);
      device.map({formula, 2, 0.5, 0.25}, {1, 4}, {out}, {filled(device, b, dtype)}, {out});
      Doubles expected;
      for (std::size_t i = 0; i < a.size(); ++i) expected.push_back(reference(a[i], b[i]));
      require_values(device, out, expected, slack(dtype));
    }
  }
}

void strides_types_and_sizes(Comm& /*comm*/, Device& device) {
  const Tensor out = filled(device, Doubles(6, -1), DType::kFp16);
  device.map({Formula::kSum}, {2, 2}, one_per_row(filled(device, {10, 20}, DType::kBf16)),
             transposed(by_rows(filled(device, {1, 2, 3, 4}), 2)), by_rows(out, 3));
  require_values(device, out, {11, 13, -1, 22, 24, -1});
  // One fp64 operand makes the whole call fp64.
  device.map({Formula::kSum, 0x1p30, -0x1p30}, {1, 1},
             {filled(device, {1 + 0x1p-30}, DType::kFp64)}, {filled(device, {1})}, {out});
  device.map({Formula::kMaximum}, {1, 2}, {filled(device, {NAN, 1})}, {filled(device, {1, NAN})},
             {out.slice(1, 2)});
  require_values(device, out.slice(0, 3), {1, NAN, NAN});
  constexpr int kMany = 600'000;  // more than one grid of GPU threads
  const Tensor many = device.allocate(kMany, DType::kFp32);
  device.map({Formula::kSquare, 1}, {1, kMany}, {many}, {}, {many});
  require_values(device, many, Doubles(kMany, 1));
}

void row_reductions(Comm& /*comm*/, Device& device) {
  for (const DType dtype : kFloats) {
    const Strided rows = by_rows(filled(device, {256, 1, 1, -3, kInfinity, NAN}, dtype), 3);
    const Tensor out = device.allocate(3, DType::kFp32);
    const std::pair<Reduction, Doubles> cases[] = {{Reduction::kSum, {258, NAN, 0}},
                                                   {Reduction::kSumOfSquares, {65538, NAN, 0}},
                                                   {Reduction::kMax, {256, NAN, 0}},
                                                   {Reduction::kCountNonFinite, {0, 2, 0}}};
    for (const auto& [reduction, expected] : cases) {
      device.reduce_rows(reduction, {2, 3}, rows, out);
      require_values(device, out, expected);
    }
    device.reduce_rows(Reduction::kSum, {3, 2}, transposed(rows), out);
    require_values(device, out, {253, kInfinity, NAN});
    device.reduce_rows(Reduction::kSum, {3, 0}, rows, out);
    require_values(device, out, {0, 0, 0});
  }
}

void row_formulas(Comm& /*comm*/, Device& device) {
  const double low = 1 / (1 + std::exp(1.0));
  // For a row m - 1, m + 1 the output is -s, s with s = (1 + epsilon)^(-1/2).
  const double s = 1 / std::sqrt(1 + 1e-5);
  const double slope = (s - s * s * s) / 2;
  struct Example {
    RowFormula formula;
    Doubles a;
    Doubles b;
    Doubles expected;
  };
  const Example examples[] = {
      {RowFormula::kSoftmax, {200, 201, 3, 3}, {}, {low, 1 - low, 0.5, 0.5}},
      {RowFormula::kCausalSoftmax, {1, 9, 1, 2, 1, 9}, {}, {1, 0, low, 1 - low, 1, 0}},
      {RowFormula::kSoftmaxBackward, {0.25, 0.75}, {4, 8}, {-0.75, 0.75}},
      {RowFormula::kNormalize, {2, 4, 7, 7}, {}, {-s, s, 0, 0}},
      {RowFormula::kNormalizeBackward, {2, 4}, {0, 4096}, {-4096 * slope, 4096 * slope}},
      {RowFormula::kRanking, {1, 2, 5, 5, NAN, -9}, {}, {1, 0, 0, 1, 1, 0}}};
  for (const DType dtype : kFloats) {
    for (const auto& [formula, a, b, expected] : examples) {
      const Tensor out = device.allocate(std::ssize(a), dtype);
      device.map_rows(formula, {std::ssize(a) / 2, 2}, filled(device, a, dtype),
                      b.empty() ? Tensor() : filled(device, b, dtype), out);
      // The backward pass cancels terms of the size of its gradient.
      const bool cancels = formula == RowFormula::kNormalizeBackward && dtype == DType::kFp64;
      require_values(device, out, expected, slack(dtype) * (cancels ? 4096 : 1));
    }
  }
}

// Small integers, so that every product is exact in every type.
void check_product(Device& device, DType dtype, const ProductShape& shape, bool flip_a,
                   bool flip_b) {
  const std::int64_t pitch = std::max({shape.rows, shape.cols, shape.depth}) + 1;
  const std::int64_t inner = pitch * pitch;
  const std::int64_t outer = shape.inner * inner + 1;
  Doubles values(shape.outer * outer);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<int>(i * i % 11) - 5;
  const auto batch = [&](bool flip, int offset) {
    const Strided matrix =
        by_rows(filled(device, values, dtype).slice(offset, std::ssize(values) - offset), pitch);
    return Matrices{flip ? transposed(matrix) : matrix, outer, inner};
  };
  const auto at = [pitch](bool flip, auto row, auto col) {
    return flip ? col * pitch + row : row * pitch + col;
  };
  Doubles expected = values;
  for (std::int64_t i = 0; i < shape.outer * shape.inner * shape.rows * shape.cols; ++i) {
    const std::int64_t matrix = i / (shape.rows * shape.cols);
    const std::int64_t start = matrix / shape.inner * outer + matrix % shape.inner * inner;
    const std::int64_t row = i / shape.cols % shape.rows;
    const std::int64_t col = i % shape.cols;
    double& sum = expected[start + at(false, row, col)] = 0;
    for (std::int64_t k = 0; k < shape.depth; ++k) {
      sum += values[start + at(flip_a, row, k)] * values[1 + start + at(flip_b, k, col)] / 2;
    }
  }
  const Matrices out = batch(false, 0);
  device.multiply(shape, 0.5, batch(flip_a, 0), batch(flip_b, 1), out);
  require_values(device, out.matrix.tensor, expected);
}

void products(Comm& /*comm*/, Device& device) {
  constexpr ProductShape kShapes[] = {
      {2, 3, 4, 2, 3}, {1, 3, 2}, {3, 1, 1}, {2, 2, 0, 2, 2}, {0, 2, 2}};
  for (const DType dtype : kFloats) {
    for (const ProductShape& shape : kShapes) {
      for (const int flips : {0, 1, 2, 3})
        check_product(device, dtype, shape, flips % 2 == 1, flips > 1);
    }
  }
  // Tiles of every width and height, and a depth that takes two panels. Halves would round.
  for (const DType dtype : {DType::kFp64, DType::kFp32}) {
    for (const ProductShape& shape : {ProductShape{9, 43, 7}, ProductShape{5, 31, 259}}) {
      for (const int flips : {0, 1, 2, 3})
        check_product(device, dtype, shape, flips % 2 == 1, flips > 1);
    }
  }
  // A transposed column has two strides of 1. Sums that rounded to bf16 as they went would give
  // 256.
  const Tensor out = device.allocate(1, DType::kBf16);
  device.multiply({1, 1, 3}, 1, {transposed(by_rows(filled(device, {256, 1, 1}, DType::kBf16), 1))},
                  {by_rows(filled(device, {1, 1, 1}, DType::kBf16), 1)}, {by_rows(out, 1)});
  require_values(device, out, {258});
}

void gather_and_scatter(Comm& /*comm*/, Device& device) {
  const std::vector<std::int64_t> rows{2, -1, 0, 2};
  for (const DType dtype : kFloats) {
    const Tensor table = filled(device, {1, 2, 3, 4, 256, 6}, dtype);
    const Tensor out = filled(device, Doubles(8, 9));
    device.gather_rows(table, rows, 2, out);
    require_values(device, out, {256, 6, 0, 0, 1, 2, 256, 6});
    device.scatter_add_rows(filled(device, {1, 10, 99, 99, 5, 5, 1, 20}, dtype), rows, 2, table);
    require_values(device, table, {6, 7, 3, 4, 258, 36});
  }
}

// Each way to hand a Device two elements of `x`, and whether that writes them.
auto uses_of(Device& d, DType dtype) {
  using Use = std::function<void(const Tensor&)>;
  const auto other = [&d, dtype] { return d.allocate(4, dtype); };
  static constexpr std::array<std::int64_t, 1> kRow{0};
  const auto row = [](const Tensor& x) { return Matrices{by_rows(x, 2)}; };
  return std::vector<std::pair<Access, Use>>{
      {Access::kWrite,
       [&d](auto& x) {
         d.upload(Doubles{1, 2}, x);
       }},
      {Access::kRead, [&d](auto& x) { d.download(x.slice(0, 2)); }},
      {Access::kRead,
       [=, &d](auto& x) {
         d.map({Formula::kSum}, {1, 2}, {other()}, {x}, {other()});
       }},
      {Access::kWrite,
       [&d](auto& x) {
         d.map({Formula::kFill}, {1, 2}, {}, {}, {x});
       }},
      {Access::kRead,
       [=, &d](auto& x) {
         d.reduce_rows(Reduction::kSum, {1, 2}, {x}, other());
       }},
      {Access::kWrite,
       [=, &d](auto& x) {
         d.reduce_rows(Reduction::kSum, {2, 1}, {other()}, x);
       }},
      {Access::kRead,
       [=, &d](auto& x) {
         d.map_rows(RowFormula::kSoftmax, {1, 2}, x, {}, other());
       }},
      {Access::kWrite,
       [=, &d](auto& x) {
         d.map_rows(RowFormula::kSoftmax, {1, 2}, other(), {}, x);
       }},
      {Access::kRead,
       [=, &d](auto& x) {
         d.multiply({1, 2, 2}, 1, row(x), row(other()), row(other()));
       }},
      {Access::kWrite,
       [=, &d](auto& x) {
         d.multiply({1, 2, 2}, 1, row(other()), row(other()), row(x));
       }},
      {Access::kRead, [=, &d](auto& x) { d.gather_rows(x, kRow, 2, other()); }},
      {Access::kWrite, [=, &d](auto& x) { d.gather_rows(other(), kRow, 2, x); }},
      {Access::kRead, [=, &d](auto& x) { d.scatter_add_rows(x, kRow, 2, other()); }},
      {Access::kWrite, [=, &d](auto& x) { d.scatter_add_rows(other(), kRow, 2, x); }}};
}

void reports_accesses_and_refuses_short_tensors(Comm& /*comm*/, Device& device) {
  for (const DType dtype : {DType::kFp32, DType::kBf16}) {
    int number = 0;
    for (const auto& [access, use] : uses_of(device, dtype)) {
      const std::string name = "use " + std::to_string(number++);
      const Tensor claimed = device.allocate(2, dtype);
      int strongest = -1;
      claimed.claim(&strongest, Access::kWrite,
                    [&](Access seen) { strongest = std::max(strongest, static_cast<int>(seen)); });
      use(claimed);
      if (strongest != static_cast<int>(access)) throw std::runtime_error(name + " hides a race");
      try {
        use(device.allocate(1, dtype));
      } catch (const std::out_of_range&) {
        continue;
      }
      throw std::runtime_error(name + " reaches past the end of a tensor");
    }
  }
}

}  // namespace

std::span<const Case> device_cases() {
  static constexpr Case kCases[] = {
      {"Storage", storage},
      {"ElementFormulas", element_formulas},
      {"StridesTypesAndSizes", strides_types_and_sizes},
      {"RowReductions", row_reductions},
      {"RowFormulas", row_formulas},
      {"Products", products},
      {"GatherAndScatter", gather_and_scatter},
      {"ReportsAccessesAndRefusesShortTensors", reports_accesses_and_refuses_short_tensors}};
  return kCases;
}

}  // namespace shardcheck::conformance
