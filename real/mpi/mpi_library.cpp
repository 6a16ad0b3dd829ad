#include "real/mpi/mpi_library.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/lists.h"
#include "core/comm/reduction.h"
#include "real/watched_comm.h"

namespace shardcheck::real {
namespace {

// MPI passes no context, so the datatype's name says which DType it is.
template <ReduceOp kOp>
void combine(void* operand, void* total, int* count, MPI_Datatype* type) {
  std::array<char, MPI_MAX_OBJECT_NAME> name{};
  int length = 0;
  if (MPI_Type_get_name(*type, name.data(), &length) != MPI_SUCCESS) std::abort();
  const DType dtype = parse_name<DType>(name.data()).value();
  const auto bytes_at = [size = *count * size_of(dtype)](const void* start) {
    return ByteView(static_cast<const std::byte*>(start), size);
  };
  const Bytes result = reduce_buffers(std::array{bytes_at(operand), bytes_at(total)}, dtype, kOp);
  std::copy(result.begin(), result.end(), static_cast<std::byte*>(total));
}

}  // namespace

void check_mpi(int code, const char* call) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  throw NetworkError(fmt::format("{} failed: {}", call, text.data()));
}

MpiLibrary::MpiLibrary() {
  int level = 0;
  check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level), "MPI_Init_thread");
  check_mpi(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  for (std::size_t index = 0; index < types_.size(); ++index) {
    const auto size = static_cast<int>(size_of(static_cast<DType>(index)));
    check_mpi(MPI_Type_contiguous(size, MPI_BYTE, &types_[index]), "MPI_Type_contiguous");
    check_mpi(MPI_Type_commit(&types_[index]), "MPI_Type_commit");
    check_mpi(MPI_Type_set_name(types_[index], names_of(DType{})[index]), "MPI_Type_set_name");
  }
  constexpr std::array kFunctions{combine<ReduceOp::kSum>, combine<ReduceOp::kSum>,
                                  combine<ReduceOp::kMax>, combine<ReduceOp::kMin>,
                                  combine<ReduceOp::kProd>};
  for (std::size_t index = 0; index < ops_.size(); ++index) {
    check_mpi(MPI_Op_create(kFunctions.at(index), /*commute=*/1, &ops_[index]), "MPI_Op_create");
  }
}

MpiLibrary::~MpiLibrary() { MPI_Finalize(); }

MPI_Comm make_communicator(const Ranks& members) {
  const std::vector<int> numbers = transformed(members, &GlobalRank::value);
  MPI_Group everyone = MPI_GROUP_NULL;
  MPI_Group chosen = MPI_GROUP_NULL;
  MPI_Comm made = MPI_COMM_NULL;
  check_mpi(MPI_Comm_group(MPI_COMM_WORLD, &everyone), "MPI_Comm_group");
  check_mpi(MPI_Group_incl(everyone, static_cast<int>(numbers.size()), numbers.data(), &chosen),
            "MPI_Group_incl");
  check_mpi(MPI_Comm_create_group(MPI_COMM_WORLD, chosen, 0, &made), "MPI_Comm_create_group");
  check_mpi(MPI_Group_free(&chosen), "MPI_Group_free");
  check_mpi(MPI_Group_free(&everyone), "MPI_Group_free");
  return made;
}

}  // namespace shardcheck::real
