// A plan holds no address, so that it serves every call with the same shapes and can never mistake one array
// for another. In place of each pointer it has a symbol: the number of an array of the call, or of the
// scratch, and an offset.
#pragma once

#include "core/matrix.hpp"

namespace fp8mm {

inline constexpr int kMaxOperands = 20;
inline constexpr int kScratchSymbol = kMaxOperands + 1;  // Number 0 stands for the null pointer.
inline constexpr int kSymbolShift = 56;
// What a kernel's choice may know of an address. The symbol of an array has these bits as its offset.
inline constexpr uintptr_t kAlignmentBits = 15;

inline void* symbol(int number, uintptr_t offset) {
  return reinterpret_cast<void*>(static_cast<uintptr_t>(number) << kSymbolShift | offset);
}

// What the symbols stand for in one launch.
struct Addresses {
  uintptr_t bases[kScratchSymbol + 1];

  void* resolve(const void* symbol) const {
    const auto bits = reinterpret_cast<uintptr_t>(symbol);
    return reinterpret_cast<void*>(bases[bits >> kSymbolShift] +
                                   (bits & ((uintptr_t{1} << kSymbolShift) - 1)));
  }
};

}  // namespace fp8mm
