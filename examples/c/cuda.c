/* A linear layer on a CUDA stream: the weights are quantised once, and each use is one call from floats. */
#include <cuda_runtime_api.h>
#include <fp8mm.h>
#include <stdio.h>
#include <stdlib.h>

enum { M = 2, N = 3, K = 4 };

static void require(int passed, const char* message) {
  if (passed) return;
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void check(fp8mm_status status) { require(status == FP8MM_OK, fp8mm_last_error()); }
static void check_cuda(cudaError_t error) { require(error == cudaSuccess, cudaGetErrorString(error)); }

static const fp8mm_device gpu = {FP8MM_CUDA, 0};

static void* allocate(size_t bytes, cudaStream_t stream) {
  void* memory = NULL;
  if (bytes) check_cuda(cudaMallocAsync(&memory, bytes, stream));
  return memory;
}

static fp8mm_matrix upload(const float* host, int rows, cudaStream_t stream) {
  void* memory = allocate(rows * K * sizeof(float), stream);
  check_cuda(cudaMemcpyAsync(memory, host, rows * K * sizeof(float), cudaMemcpyHostToDevice, stream));
  return fp8mm_row_major(memory, FP8MM_FLOAT32, K);
}

static fp8mm_weight quantize(fp8mm_matrix floats, cudaStream_t stream) {
  const fp8mm_quantize_args args = {
      .struct_size = sizeof args,
      .device = gpu,
      .stream = stream,
      .rows = N,
      .cols = K,
      .x = floats,
      .q = fp8mm_row_major(allocate(N * K, stream), FP8MM_E4M3, K),
      .scale = fp8mm_row_scale(allocate(N * sizeof(float), stream), FP8MM_FLOAT32)};
  check(fp8mm_quantize(&args));
  check_cuda(cudaFreeAsync(floats.data, stream));
  return (fp8mm_weight){.values = args.q, .scale = args.scale};
}

int main(void) {
  const float x[M * K] = {1, 2, 4, 8, -1, 0, 0.5f, 2};
  const float w[N * K] = {1, 1, 1, 1, 2, -2, 1, -1, 0, 0, 0, 3};
  float y[M][N];

  /* Preloading is optional. If it fails, it says what is missing: the plug-in, the driver or the GPU. */
  check(fp8mm_preload(gpu));
  cudaStream_t stream;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

  fp8mm_linear_args args = {.struct_size = sizeof args,
                            .device = gpu,
                            .stream = stream,
                            .m = M,
                            .n = N,
                            .k = K,
                            .x = upload(x, M, stream),
                            .w = quantize(upload(w, N, stream), stream),
                            .out = fp8mm_row_major(allocate(sizeof y, stream), FP8MM_FLOAT32, N)};
  /* The library allocates no arrays, so the quantised x goes into the caller's scratch. */
  check(fp8mm_linear_scratch_bytes(&args, &args.scratch_bytes));
  args.scratch = allocate(args.scratch_bytes, stream);
  check(fp8mm_linear(&args));

  /* So far, work has only been enqueued. */
  check_cuda(cudaMemcpyAsync(y, args.out.data, sizeof y, cudaMemcpyDeviceToHost, stream));
  check_cuda(cudaStreamSynchronize(stream));
  for (int row = 0; row < M; ++row) printf("%.2f %.2f %.2f\n", y[row][0], y[row][1], y[row][2]);
  return 0;
}
