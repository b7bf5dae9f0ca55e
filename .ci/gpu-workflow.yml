# A GitHub Actions workflow for a self-hosted runner with an NVIDIA GPU. Copy it into
# .github/workflows/ of any repository that uses the `nvshmem` crate with its `download` feature.
#
# The runner needs the NVIDIA driver, Rust with rust-src, g++, and python3 with pip. Several PEs can share its one
# GPU if nvidia-cuda-mps-control is on its PATH.
name: GPU tests

# Not on pull requests, which would run anybody's code on the runner.
on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: gpu

jobs:
  test:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 60
    env:
      # Without this, tests fall back on the emulator when the GPU is missing.
      NVSHMEM_RS_REQUIRE_GPU: "1"
    steps:
      - uses: actions/checkout@v4
      - name: Build only for this runner's GPU
        run: |
          archs=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader | paste -sd,)
          echo "NVSHMEM_RS_CUDA_ARCHS=$archs" >> "$GITHUB_ENV"
          echo "NVSHMEM_RS_KERNEL_CACHE=$RUNNER_TOOL_CACHE/nvshmem-kernels" >> "$GITHUB_ENV"
      # Leave out the feature, which is this repository's, in another.
      - name: Test
        run: cargo test --workspace --release --features rust-kernels -- --test-threads 1
