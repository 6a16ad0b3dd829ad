#pragma once

#include <Eigen/Core>

namespace shardcheck::oracle {

using Eigen::Index;
// Activations have one row for each token.
using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using MatrixView = Eigen::Ref<const Matrix>;

// a b, a b^T and a^T b
Matrix product(const MatrixView& a, const MatrixView& b);
Matrix product_abt(const MatrixView& a, const MatrixView& b);
Matrix product_atb(const MatrixView& a, const MatrixView& b);

}  // namespace shardcheck::oracle
