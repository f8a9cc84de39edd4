// Loads and stores, of global memory, buffers and LDS.
#include "interpreter/opcodes.hpp"

namespace interpreter {
namespace {

// What one lane moves. Fewer than four bytes fill a register from `shift` on.
struct Width {
  const char *suffix, *lds_suffix;
  int bytes;
  int shift = 0;
};

constexpr Width kWords[] = {
    {"dword", "b32", 4}, {"dwordx2", "b64", 8}, {"dwordx3", "b96", 12}, {"dwordx4", "b128", 16}};
constexpr Width kNarrowLoads[] = {{"ubyte", "u8", 1}, {"ushort", "u16", 2}};
constexpr Width kNarrowStores[] = {{"byte", "b8", 1},
                                   {"short", "b16", 2},
                                   {"byte_d16_hi", "b8_d16_hi", 1, 16},
                                   {"short_d16_hi", "b16_d16_hi", 2, 16}};

constexpr const char* kModifiers = "offset nt sc0 sc1";  // All but the first only steer caches.

void move(Wave& wave, int lane, int index, uint8_t* memory, const Width& width, Access access) {
  for (int i = 0; 4 * i < width.bytes; ++i) {
    u32& word = wave.v[index + i][lane];
    uint8_t* bytes = reinterpret_cast<uint8_t*>(&word) + width.shift / 8;
    if (access == kRead) word = 0;
    const auto [to, from] =
        access == kRead ? std::pair(bytes, memory + 4 * i) : std::pair(memory + 4 * i, bytes);
    width.bytes >= 4 ? std::memcpy(to, from, 4) : std::memcpy(to, from, width.bytes);
  }
}

// Flat addresses reach both kinds of memory, so each instruction's addresses are turned into those.
uint8_t* locate(Wave& wave, u64 address, size_t bytes, Access access) {
  if (address >> 32 << 32 == kSharedAperture) return wave.lds->at(u32(address), bytes, access, wave.index);
  return wave.memory->at(address, bytes, access);
}

using Addressing = Lanes<u64> (*)(const Wave&, const Instruction&, const Operand& address);

// An address is a whole one, or else an offset from the scalar one in the third operand.
Lanes<u64> global(const Wave& wave, const Instruction& in, const Operand& address) {
  if (in.operands.size() < 3 || in[2].kind == Operand::kOff) {
    return map_lanes([&](u64 x) { return x + in.offset; }, wave.read<u64>(address));
  }
  const u64 base = wave.scalar<u64>(in[2]) + in.offset;
  return map_lanes([&](u32 x) { return base + x; }, wave.read<u32>(address));
}

Lanes<u64> lds(const Wave& wave, const Instruction& in, const Operand& address) {
  return map_lanes([&](u32 x) { return kSharedAperture + u32(x + in.offset); }, wave.read<u32>(address));
}

// A load's operands are the data and then the address, and a store's the reverse.
Opcode transfer(Addressing addressing, Width width, Access access) {
  return {[=](Wave& wave, const Instruction& in) {
            const bool load = access == kRead;
            const Lanes<u64> addresses = addressing(wave, in, in[load]);
            const int data = in[!load].index;
            wave.for_active_lanes([&](int lane) {
              move(wave, lane, data, locate(wave, addresses[lane], width.bytes, access), width, access);
            });
          },
          kModifiers};
}

// The kind of atomic that returns nothing.
Opcode atomic(Addressing addressing, u32 (*function)(u32, u32)) {
  return {[=](Wave& wave, const Instruction& in) {
            const Lanes<u64> addresses = addressing(wave, in, in[0]);
            wave.for_active_lanes([&](int lane) {
              u32& word = *reinterpret_cast<u32*>(locate(wave, addresses[lane], 4, kAtomic));
              word = function(word, wave.v[in[1].index][lane]);
            });
          },
          "offset sc1"};
}

// Two LDS accesses from one address, whose offsets count in units of `step` bytes.
Opcode transfer_two(Width width, int step, Access access) {
  return {[=](Wave& wave, const Instruction& in) {
            const bool load = access == kRead;
            const Lanes<u32> addresses = wave.read<u32>(in[load]);
            for (const int i : {0, 1}) {
              const int data = load ? in[0].index + i * width.bytes / 4 : in[1 + i].index;
              const u32 offset = (i ? in.offset1 : in.offset0) * step;
              wave.for_active_lanes([&](int lane) {
                move(wave, lane, data,
                     wave.lds->at(addresses[lane] + offset, width.bytes, access, wave.index), width, access);
              });
            }
          },
          "offset0 offset1"};
}

// Four scalar registers describe the buffer: its base and stride, its size, and its format. A word beyond
// that size is zero, and is not read.
void load_buffer(Wave& wave, const Instruction& in) {
  const u64 base = wave.pair(in[2].index), size = wave.s[in[2].index + 2];
  constexpr u32 kRawWords = 0x20000;
  if (!in.offen || base >> 48 || wave.s[in[2].index + 3] != kRawWords || wave.scalar<u32>(in[3])) {
    throw Fault("unknown kind of buffer");
  }
  const Lanes<u32> offsets = wave.read<u32>(in[1]);
  wave.for_active_lanes([&](int lane) {
    for (int i = 0; i < in[0].count; ++i) {
      const u64 offset = u64{offsets[lane]} + in.offset + 4 * i;
      u32& word = wave.v[in[0].index + i][lane] = 0;
      if (offset < size) std::memcpy(&word, wave.memory->at(base + offset, 4, kRead), 4);
    }
  });
}

void load_scalars(Wave& wave, const Instruction& in) {
  const i64 offset = in[2].kind == Operand::kInteger ? in[2].integer : wave.scalar<u32>(in[2]);
  const u64 address = (wave.scalar<u64>(in[1]) + offset + in.offset) / 4 * 4, bytes = 4 * in[0].count;
  std::memcpy(&wave.s[in[0].index], wave.memory->at(address, bytes, kRead), bytes);
}

void add_transfers(Opcodes& table, std::span<const Width> widths, Access access) {
  const std::string verb = access == kRead ? "_load_" : "_store_";
  const std::string ds = access == kRead ? "ds_read" : "ds_write";
  for (const Width& width : widths) {
    table["global" + verb + width.suffix] = table["flat" + verb + width.suffix] =
        transfer(global, width, access);
    table[ds + "_" + width.lds_suffix] = transfer(lds, width, access);
    if (width.bytes == 4 || width.bytes == 8) {
      table[ds + "2_" + width.lds_suffix] = transfer_two(width, width.bytes, access);
      table[ds + "2st64_" + width.lds_suffix] = transfer_two(width, 64 * width.bytes, access);
    }
  }
}

}  // namespace

void add_transfer_opcodes(Opcodes& table) {
  add_transfers(table, kWords, kRead);
  add_transfers(table, kWords, kWrite);
  add_transfers(table, kNarrowLoads, kRead);
  add_transfers(table, kNarrowStores, kWrite);
  const auto larger = [](u32 a, u32 b) { return std::max(a, b); };
  table["global_atomic_umax"] = atomic(global, larger);
  table["ds_max_u32"] = atomic(lds, larger);
  table["ds_add_u32"] = atomic(lds, [](u32 a, u32 b) { return a + b; });
  table["buffer_load_dwordx4"] = {load_buffer, kModifiers + std::string(" offen")};
  for (const std::string words : {"", "x2", "x4", "x8", "x16"})
    table["s_load_dword" + words] = {load_scalars, "offset"};
}

}  // namespace interpreter
