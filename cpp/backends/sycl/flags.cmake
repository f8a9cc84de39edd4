# icpx's flags for the plug-in. The stress checks link it again with the same ones.

# The compiler defaults to fast math. Even without it a GPU's driver divides approximately unless it is told not to,
# and only an explicit -foffload-fp32-prec-div is passed on to it.
set(sycl_flags -fsycl -fp-model=precise -foffload-fp32-prec-div -fno-sycl-instrument-device-code)
# With a module for each kernel, a device compiles only those that it runs.
set(sycl_link_flags ${sycl_flags} -fsycl-device-code-split=per_kernel -static-intel)
# What the SPIR-V translator needs for the XMX kernels.
set(xmx_extensions -spirv-ext=+SPV_INTEL_2d_block_io,+SPV_INTEL_subgroup_matrix_multiply_accumulate)
