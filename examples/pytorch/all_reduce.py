"""Sums PyTorch's and CuPy's tensors with NVSHMEM for Rust, and compares with PyTorch's own sum.

torchrun --nproc-per-node 4 all_reduce.py [--attach]
"""

import argparse
import gc
import os

import cupy
import nvshmem_torch
import torch
import torch.distributed as dist

# About a millisecond, which keeps a stream busy while the host runs ahead.
DELAY_CYCLES = 2_000_000


def start(gpu: int, attach: bool) -> nvshmem_torch.Group:
    rank, size = dist.get_rank(), dist.get_world_size()
    if attach:
        import torch.distributed._symmetric_memory as symmetric_memory

        symmetric_memory.set_backend("NVSHMEM")
        # PyTorch starts the library at its first allocation.
        symmetric_memory.empty(1, device="cuda")
        return nvshmem_torch.Group(gpu, rank, size)
    shared = [nvshmem_torch.unique_id() if rank == 0 else None]
    dist.broadcast_object_list(shared)
    return nvshmem_torch.Group(gpu, rank, size, shared[0])


def current_stream() -> int:
    return int(torch.cuda.current_stream().cuda_stream)


def small_integers(*shape: int) -> torch.Tensor:
    """Their sums are exact in every type and order."""
    return torch.randint(-8, 8, shape, device="cuda").float()


def torch_sum(values: torch.Tensor) -> torch.Tensor:
    total = values.float().clone()
    dist.all_reduce(total)
    return total.to(values.dtype)


def sum_tensors(group: nvshmem_torch.Group) -> None:
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        for dtype in (torch.float32, torch.float16, torch.bfloat16):
            for shape in ((), (0,), (3, 1, 5), (1024, 1024)):
                with torch.cuda.stream(stream):
                    mine = small_integers(*shape).to(dtype)
                    expected = torch_sum(mine)
                    torch.cuda._sleep(DELAY_CYCLES)
                    values = mine + 0
                    group.all_reduce(values, current_stream())
                    assert torch.equal(values, expected), (dtype, shape)


def sum_in_a_graph(group: nvshmem_torch.Group) -> None:
    values, graph = torch.zeros(4096, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        group.all_reduce(values, current_stream())
    for _ in range(3):
        expected = torch_sum(values.copy_(small_integers(4096)))
        graph.replay()
        assert torch.equal(values, expected)


def sum_cupy_arrays(group: nvshmem_torch.Group) -> None:
    """CuPy fills the array on a stream of its own, which the protocol puts first."""
    size, ours = dist.get_world_size(), torch.cuda.Stream()
    with cupy.cuda.Stream(non_blocking=True) as theirs:
        with torch.cuda.stream(torch.cuda.ExternalStream(theirs.ptr)):
            torch.cuda._sleep(100 * DELAY_CYCLES)
        values = cupy.full((64, 3), dist.get_rank() + 1, dtype=cupy.float32)
        group.all_reduce(values, ours.cuda_stream)
        group.wait(ours.cuda_stream)
        assert (values == size * (size + 1) / 2).all()


def lend_symmetric_memory(group: nvshmem_torch.Group) -> None:
    rank, size, side = dist.get_rank(), dist.get_world_size(), torch.cuda.Stream()
    array = group.full([2, 3], rank + 1)
    following = (rank + 1) % size
    assert (torch.from_dlpack(array.at(following)) == following + 1).all()
    dist.barrier()

    with torch.cuda.stream(side):
        torch.cuda._sleep(100 * DELAY_CYCLES)
        array.all_reduce(group, current_stream())
    # On the default stream, which each export makes wait.
    in_torch, in_cupy = torch.from_dlpack(array), cupy.from_dlpack(array)
    del array
    gc.collect()
    assert in_torch.data_ptr() == in_cupy.data.ptr and in_cupy.shape == (2, 3)
    assert (in_torch == size * (size + 1) / 2).all()
    other = group.full([2, 3], -1)
    assert (in_cupy == size * (size + 1) / 2).all() and other.tolist() == [-1] * 6


def refuse_unfit_tensors(group: nvshmem_torch.Group) -> None:
    square = small_integers(4, 4)
    for unfit, reason in ((square.T, "Make it contiguous"), (square.double(), "holds float64")):
        try:
            group.all_reduce(unfit, current_stream())
        except ValueError as error:
            assert reason in str(error), error
        else:
            raise AssertionError(f"no error for: {reason}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attach", action="store_true", help="let PyTorch start NVSHMEM")
    options = parser.parse_args()
    gpu = int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count()
    torch.cuda.set_device(gpu)
    cupy.cuda.Device(gpu).use()
    # NCCL refuses ranks that share a GPU.
    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())

    group = start(gpu, options.attach)
    checks = sum_tensors, sum_in_a_graph, sum_cupy_arrays, lend_symmetric_memory
    for check in (*checks, refuse_unfit_tensors):
        check(group)
        if dist.get_rank() == 0:
            print(f"{check.__name__}: ok on {dist.get_world_size()} ranks")
    group.finalize()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
