/* Valid calls give the right product. */
#include "example.h"

static example e;

static void every_kernel(void) {
  const fp8mm_device cpu = {FP8MM_CPU, 0};
  fp8mm_device_info device = {.struct_size = sizeof device};
  CHECK(fp8mm_preload(cpu) == FP8MM_OK);
  CHECK(fp8mm_get_device_info(cpu, &device) == FP8MM_OK && device.kernel_count > 0);
  int taken = 0;
  for (int index = 0; index < device.kernel_count; ++index) {
    fp8mm_kernel_info kernel = {.struct_size = sizeof kernel};
    CHECK(fp8mm_get_kernel_info(cpu, index, &kernel) == FP8MM_OK);
    fp8mm_gemm_args args = example_call(&e);
    args.kernel = kernel.name;
    const fp8mm_status status = fp8mm_gemm(&args);
    CHECK(status == FP8MM_OK ? is_right(&e) : status == FP8MM_UNSUPPORTED && is_untouched(&e));
    taken += status == FP8MM_OK;
  }
  CHECK(taken > 0);
}

static void blocks_that_amount_to_rows_or_the_tensor(void) {
  fp8mm_gemm_args args = example_call(&e);
  for (int row = 0; row < N; ++row) e.b_scale[row] = 0.5f;
  args.a_scale.block_cols = K;
  args.b_scale.block_rows = 128;
  args.b_scale.block_cols = 256;
  args.b_scale.values.row_stride = INT64_MAX; /* There is one block, so this leads nowhere. */
  CHECK(fp8mm_gemm(&args) == FP8MM_OK && is_right(&e));
}

static void empty_problems(void) {
  fp8mm_gemm_args args = example_call(&e);
  args.m = 0;
  args.a.data = args.a_scale.values.data = args.d.data = NULL;
  CHECK(fp8mm_gemm(&args) == FP8MM_OK);

  args = example_call(&e);
  args.k = 0;
  args.a.data = args.b.data = NULL;
  CHECK(fp8mm_gemm(&args) == FP8MM_OK);
  for (int row = 0; row < M; ++row) CHECK(memcmp(e.d[row], e.bias, sizeof e.bias) == 0);

  float scale = 0;
  const fp8mm_quantize_args nothing = {.struct_size = sizeof nothing,
                                       .x.type = FP8MM_FLOAT32,
                                       .q.type = FP8MM_E4M3,
                                       .scale = fp8mm_tensor_scale(&scale, FP8MM_FLOAT32)};
  CHECK(fp8mm_quantize(&nothing) == FP8MM_OK && scale == 0x1p-126f);
}

static void queries_without_arrays(void) {
  fp8mm_gemm_args args = example_call(&e);
  args.a.data = args.b.data = args.d.data = args.a_scale.values.data = args.b_scale.values.data = NULL;
  size_t bytes = 1;
  const char* text = NULL;
  CHECK(fp8mm_gemm_scratch_bytes(&args, &bytes) == FP8MM_OK && bytes == 0);
  CHECK(fp8mm_gemm_explain(&args, &text) == FP8MM_OK);
  char name[100];
  CHECK(sscanf(text, "%99s", name) == 1);
  args = example_call(&e);
  args.kernel = name;
  CHECK(fp8mm_gemm(&args) == FP8MM_OK && is_right(&e));
}

int main(void) {
  const fp8mm_gemm_args args = example_call(&e);
  CHECK(fp8mm_gemm(&args) == FP8MM_OK && is_right(&e));
  CHECK(strcmp(fp8mm_last_error(), "") == 0);
  every_kernel();
  blocks_that_amount_to_rows_or_the_tensor();
  empty_problems();
  queries_without_arrays();
  return 0;
}
