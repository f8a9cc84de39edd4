// Checks the CPU back end without Python, so that it can be cross-compiled and run under an emulator.
// An optional argument names the instruction set that the CPU must turn out to have.
#include "arrays.hpp"
#include "backends/cpu/instruction_set.hpp"

int main(int count, char** arguments) {
  using namespace fp8mm;
  Device best;
  const Status status = cpu_backend().describe(0, best);
  check::require(status.ok(), status.message);
  check::require(count < 2 || best.architecture == arguments[1],
                 "the instruction set is " + best.architecture);

  for (const Kernel* kernel : cpu_backend().kernels()) {
    if (!kernel->runs_on(best)) continue;
    check::check_gemm(*kernel, best);
    std::printf("ok %s\n", kernel->description().name.c_str());
    std::fflush(stdout);
  }
  for (int level = 0; level <= cpu::level_of(best.architecture); ++level) {
    Device device = best;
    device.architecture = cpu::instruction_sets()[level].name;
    device.units = 3;
    check::check_rows(device);
    check::check_sparsify(device);
    check::check_passes(device);
    std::printf("ok %s passes\n", device.architecture.c_str());
    std::fflush(stdout);
  }
}
