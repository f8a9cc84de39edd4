// Inside the core a failure is a thrown Status, which api.cpp turns into a code and a message.
#pragma once

#include <charconv>
#include <concepts>
#include <string>
#include <string_view>
#include <utility>

#include "core/backend.hpp"

namespace fp8mm {

inline void append(std::string& text, std::string_view part) { text += part; }
inline void append(std::string& text, std::integral auto part) { text += std::to_string(part); }

// This avoids printf, whose decimal mark follows the program's locale.
inline void append(std::string& text, double part) {
  constexpr int kDigits = 4;
  char digits[32];
  text.append(digits, std::to_chars(digits, std::end(digits), part, std::chars_format::general, kDigits).ptr);
}

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

// Adds an item to a list that is separated by commas.
inline void append_item(std::string& list, std::string_view item) {
  if (!list.empty()) list += ", ";
  list += item;
}

// These are out of line and take their parts by value, so that a check that passes costs one branch.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail_invalid(Parts... parts) {
  throw Status{FP8MM_INVALID_ARGUMENT, concat(parts...)};
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail_unsupported(Parts... parts) {
  throw Status{FP8MM_UNSUPPORTED, concat(parts...)};
}

inline void require(Status status) {
  if (!status.ok()) throw status;
}

}  // namespace fp8mm
