/* A wrong call gets the right status and a message that names the argument, and writes nothing. */
#include <math.h>

#include "example.h"

#define INVALID FP8MM_INVALID_ARGUMENT

static example e;

#define GEMM(change, status, words)            \
  do {                                         \
    fp8mm_gemm_args args = example_call(&e);   \
    change;                                    \
    REFUSED(fp8mm_gemm(&args), status, words); \
    CHECK(is_untouched(&e));                   \
  } while (0)

static void gemm(void) {
  GEMM(args.m = -1, INVALID, "m is -1");
  GEMM(args.n = INT64_C(1) << 31, INVALID, "n is 2147483648");
  GEMM(args.k = INT64_MIN, INVALID, "k is -9223372036854775808");
  GEMM(args.a.type = FP8MM_FLOAT16, INVALID, "a is float16");
  GEMM(args.b.type = 0, INVALID, "b has the unknown type 0");
  GEMM(args.d.type = FP8MM_E4M3, INVALID, "d is e4m3");
  GEMM(args.bias.type = -7, INVALID, "bias has the unknown type -7");
  GEMM(args.a_scale.values.type = FP8MM_E5M2, INVALID, "a_scale is e5m2");
  GEMM(args.a.reserved = 9, INVALID, "a has 9 in its reserved field");
  GEMM(args.b.data = NULL, INVALID, "b has a NULL pointer");
  GEMM(args.b_scale.values.data = NULL, INVALID, "b_scale has a NULL pointer");
  GEMM(args.d.data = NULL, INVALID, "d has a NULL pointer");
  GEMM(args.d.data = (char*)e.d + 2, INVALID, "d has an address of 2 modulo 4");
  GEMM(args.a.row_stride = INT64_MAX, INVALID, "a is [37, 203] with the strides");
  GEMM(args.a.col_stride = INT64_MIN, INVALID, "outside the address space");
  GEMM(args.d.row_stride = INT64_C(1) << 62, INVALID, "outside the address space");
  GEMM(args.a.row_stride = -(INT64_C(1) << 54), INVALID, "outside the address space");
  GEMM(args.a_scale.block_rows = 0, INVALID, "a_scale has blocks of (0, ");
  GEMM(args.a_scale.block_cols = 128, FP8MM_UNSUPPORTED, "a_scale has blocks of (1, 128)");
  GEMM(args.b_scale.block_rows = N - 1, FP8MM_UNSUPPORTED, "b_scale has blocks of (69, ");
  GEMM(args.flags = 9, FP8MM_UNSUPPORTED, "flags is 9");
  GEMM(args.max_sms = -2, INVALID, "max_sms is -2");
  GEMM(args.kernel = "quick", INVALID, "kernel is 'quick'");
  GEMM(args.kernel = "", INVALID, "kernel is ''");
  GEMM(args.device.backend = 4, INVALID, "backend is 4");
  GEMM(args.device.index = 1, INVALID, "device is cpu:1");
  GEMM(args.device.backend = FP8MM_HIP, FP8MM_UNSUPPORTED, "no hip back end");
  GEMM(args.d.row_stride = N - 1, INVALID, "d overlaps itself");
  GEMM(args.d.col_stride = 0, INVALID, "d overlaps itself");
  GEMM(args.a.data = e.d, INVALID, "d overlaps a;");
  GEMM(args.bias.data = e.d[M - 1], INVALID, "d overlaps bias");
  GEMM(args.b_scale = fp8mm_tensor_scale(&e.d[M - 1][N - 1], FP8MM_FLOAT32), INVALID, "d overlaps b_scale");
  GEMM(args.scratch_bytes = 8, INVALID, "scratch is NULL");
  GEMM((args.scratch = e.d, args.scratch_bytes = 1), INVALID, "scratch overlaps d");
  GEMM((args.scratch = e.b[3], args.scratch_bytes = 1), INVALID, "scratch overlaps b;");
  GEMM((args.scratch = &args, args.scratch_bytes = SIZE_MAX), INVALID, "scratch_bytes is");
}

static float x[2][4], scales[2];
static uint8_t q[2][4];

#define CONVERT(function, change, status, words)                                      \
  do {                                                                                \
    fp8mm_##function##_args args = {.struct_size = sizeof args,                       \
                                    .rows = 2,                                        \
                                    .cols = 4,                                        \
                                    .x = fp8mm_row_major(x, FP8MM_FLOAT32, 4),        \
                                    .q = fp8mm_row_major(q, FP8MM_E4M3, 4),           \
                                    .scale = fp8mm_row_scale(scales, FP8MM_FLOAT32)}; \
    x[0][0] = scales[0] = q[0][0] = 3;                                                \
    change;                                                                           \
    REFUSED(fp8mm_##function(&args), status, words);                                  \
    CHECK(x[0][0] == 3 && scales[0] == 3 && q[0][0] == 3);                            \
  } while (0)

static void quantize_and_dequantize(void) {
  CONVERT(quantize, args.rows = -3, INVALID, "rows is -3");
  CONVERT(quantize, args.x.type = FP8MM_E4M3, INVALID, "x is e4m3");
  CONVERT(quantize, args.scale.values.type = FP8MM_BFLOAT16, INVALID,
          "scale is bfloat16, but must be float32");
  CONVERT(quantize, args.scale.block_cols = 2, FP8MM_UNSUPPORTED, "scale has blocks of (1, 2)");
  CONVERT(quantize, args.activation = 4, INVALID, "activation is 4");
  CONVERT(quantize, (args.activation = FP8MM_SWIGLU, args.cols = 1 << 30), INVALID, "2 * cols");
  CONVERT(quantize, args.amax_limit = -0.5, INVALID, "amax_limit is -0.5");
  CONVERT(quantize, args.amax_limit = NAN, INVALID, "amax_limit is nan");
  CONVERT(quantize, args.flags = 4, FP8MM_UNSUPPORTED, "flags is 4");
  CONVERT(quantize, args.flags = FP8MM_FIXED_SCALE | FP8MM_POWER_OF_TWO, INVALID, "power_of_two");
  CONVERT(quantize, (args.flags = FP8MM_FIXED_SCALE, args.amax_limit = 2), INVALID, "amax_limit is 2");
  CONVERT(quantize, args.q.data = x, INVALID, "q overlaps x");
  CONVERT(quantize, args.scale.values.data = x[1], INVALID, "scale overlaps x");
  CONVERT(quantize, args.scale.values.row_stride = 0, INVALID, "scale overlaps itself");
  CONVERT(dequantize, args.cols = INT64_MAX, INVALID, "cols is 9223372036854775807");
  CONVERT(dequantize, args.q.type = FP8MM_FLOAT32, INVALID, "q is float32");
  CONVERT(dequantize, args.scale.values.data = NULL, INVALID, "scale has a NULL pointer");
  CONVERT(dequantize, args.scale.values.data = x, INVALID, "x overlaps scale");
}

static void null_pointers_and_indices(void) {
  const fp8mm_device cpu = {FP8MM_CPU, 0};
  const fp8mm_gemm_args args = example_call(&e);
  fp8mm_kernel_info kernel = {.struct_size = sizeof kernel};
  REFUSED(fp8mm_gemm(NULL), INVALID, "args is NULL");
  REFUSED(fp8mm_quantize(NULL), INVALID, "fp8mm_quantize_args");
  REFUSED(fp8mm_dequantize(NULL), INVALID, "fp8mm_dequantize_args");
  REFUSED(fp8mm_gemm_scratch_bytes(&args, NULL), INVALID, "bytes is NULL");
  REFUSED(fp8mm_gemm_explain(&args, NULL), INVALID, "text is NULL");
  REFUSED(fp8mm_device_count(FP8MM_CPU, NULL), INVALID, "count is NULL");
  REFUSED(fp8mm_get_device_info(cpu, NULL), INVALID, "info is NULL");
  REFUSED(fp8mm_get_kernel_info(cpu, -1, &kernel), INVALID, "index is -1");
  REFUSED(fp8mm_get_kernel_info(cpu, 9999, &kernel), INVALID, "index is 9999");
  REFUSED(fp8mm_preload((fp8mm_device){-1, 0}), INVALID, "backend is -1");
}

int main(void) {
  gemm();
  quantize_and_dequantize();
  null_pointers_and_indices();
  return 0;
}
