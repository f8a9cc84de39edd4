// Prints why a GPU can't be used.
#include <fp8mm.h>
#include <stdio.h>

int main(void) {
  const fp8mm_status status = fp8mm_preload((fp8mm_device){FP8MM_CUDA, 0});
  puts(fp8mm_last_error());
  return status != FP8MM_UNSUPPORTED;
}
