/* Callers built against the first header, and against a later one, keep working. */
#include "example.h"

/* The sizes of release 0.1, on 64-bit machines. Each release that grows a struct adds its size here. */
enum { GEMM_0_1 = 336, QUANTIZE_0_1 = 184, DEQUANTIZE_0_1 = 168, DEVICE_INFO_0_1 = 40, KERNEL_INFO_0_1 = 40 };

/* And those that came with batches, groups and 2:4. */
enum { GEMM_WITH_META = 464, DEQUANTIZE_WITH_META = 208, SPARSIFY_FIRST = 216 };

static example e;

static void gemm(void) {
  struct {
    fp8mm_gemm_args args;
    unsigned char tail[24];
  } newer = {example_call(&e), {0}};
  const size_t wrong[] = {0, sizeof(void*), GEMM_0_1 - 1, SIZE_MAX};
  for (size_t i = 0; i < sizeof wrong / sizeof *wrong; ++i) {
    newer.args.struct_size = wrong[i];
    REFUSED(fp8mm_gemm(&newer.args), FP8MM_INVALID_ARGUMENT, "set it to sizeof(fp8mm_gemm_args)");
  }
  newer.args.struct_size = sizeof newer;
  newer.tail[sizeof newer.tail - 1] = 1;
  REFUSED(fp8mm_gemm(&newer.args), FP8MM_UNSUPPORTED, "upgrade the library");
  CHECK(is_untouched(&e));

  const size_t right[] = {GEMM_0_1, GEMM_WITH_META, sizeof newer - 1};
  for (size_t i = 0; i < sizeof right / sizeof *right; ++i) {
    memset(&newer, 0, sizeof newer);
    newer.args = example_call(&e);
    newer.args.struct_size = right[i];
    /* What follows an older caller's struct is not its to clear. */
    memset((char*)&newer + right[i], 0xA5, sizeof newer - right[i]);
    CHECK(fp8mm_gemm(&newer.args) == FP8MM_OK && is_right(&e));
  }
}

static void quantize_and_dequantize(void) {
  float x = -896, back = 0, scale = 0;
  uint8_t q = 0;
  fp8mm_quantize_args there = {.struct_size = QUANTIZE_0_1 - 1,
                               .rows = 1,
                               .cols = 1,
                               .x = fp8mm_vector(&x, FP8MM_FLOAT32),
                               .q = fp8mm_vector(&q, FP8MM_E4M3),
                               .scale = fp8mm_row_scale(&scale, FP8MM_FLOAT32)};
  fp8mm_dequantize_args again = {.struct_size = DEQUANTIZE_0_1 - 1,
                                 .rows = 1,
                                 .cols = 1,
                                 .q = there.q,
                                 .scale = there.scale,
                                 .x = fp8mm_vector(&back, FP8MM_FLOAT32)};
  REFUSED(fp8mm_quantize(&there), FP8MM_INVALID_ARGUMENT, "struct_size is 183");
  REFUSED(fp8mm_dequantize(&again), FP8MM_INVALID_ARGUMENT, "struct_size is 167");
  ++there.struct_size;
  ++again.struct_size;
  memset(&again.meta, 0xA5, sizeof again.meta);
  CHECK(fp8mm_quantize(&there) == FP8MM_OK && q == 0xFE && scale == 2);
  CHECK(fp8mm_dequantize(&again) == FP8MM_OK && back == x);
}

static void info(void) {
  const fp8mm_device cpu = {FP8MM_CPU, 0};
  struct {
    fp8mm_device_info info;
    int64_t tail;
  } newer = {{.struct_size = DEVICE_INFO_0_1 - 1}, 7};
  REFUSED(fp8mm_get_device_info(cpu, &newer.info), FP8MM_INVALID_ARGUMENT, "info->struct_size is 39");
  CHECK(newer.info.name == NULL);
  newer.info.struct_size = DEVICE_INFO_0_1;
  CHECK(fp8mm_get_device_info(cpu, &newer.info) == FP8MM_OK && newer.info.units > 0 && newer.tail == 7);
  newer.info.struct_size = sizeof newer;
  CHECK(fp8mm_get_device_info(cpu, &newer.info) == FP8MM_OK && newer.tail == 0);
  CHECK(newer.info.struct_size == sizeof newer);

  fp8mm_kernel_info kernel = {.struct_size = KERNEL_INFO_0_1 - 1};
  REFUSED(fp8mm_get_kernel_info(cpu, 0, &kernel), FP8MM_INVALID_ARGUMENT, "sizeof(fp8mm_kernel_info)");
  kernel.struct_size = KERNEL_INFO_0_1;
  CHECK(fp8mm_get_kernel_info(cpu, 0, &kernel) == FP8MM_OK && kernel.tile_m > 0);
}

int main(void) {
  /* These are embedded in the others, so they can never grow. */
  CHECK(sizeof(fp8mm_device) == 8 && sizeof(fp8mm_matrix) == 40 && sizeof(fp8mm_scale) == 48);
  CHECK(sizeof(fp8mm_gemm_args) >= GEMM_WITH_META && sizeof(fp8mm_dequantize_args) >= DEQUANTIZE_WITH_META);
  CHECK(offsetof(fp8mm_gemm_args, batch) == GEMM_0_1 &&
        offsetof(fp8mm_dequantize_args, meta) == DEQUANTIZE_0_1);
  CHECK(offsetof(fp8mm_sparsify_args, reserved) + sizeof(int32_t) == SPARSIFY_FIRST);
  gemm();
  quantize_and_dequantize();
  info();
  return 0;
}
