"""One rank of PyTorch's all-reduce over symmetric memory, timed on request.

Each line of input is "one_shot BYTES CALLS" or "two_shot BYTES CALLS". The answer is the
microseconds of one bf16 sum, in a graph of that many.
"""

import sys
from functools import cache

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symmetric


def main(rank: int, size: int, device: int, largest: int, store: str) -> None:
    torch.cuda.set_device(device)
    dist.init_process_group("gloo", store=dist.FileStore(store, size), rank=rank, world_size=size)
    group = dist.group.WORLD.group_name
    source = symmetric.empty(largest // 2, dtype=torch.bfloat16, device=f"cuda:{device}")
    symmetric.rendezvous(source, group)
    result = torch.empty_like(source)

    @cache
    def graph_of(algorithm: str, length: int, calls: int) -> torch.cuda.CUDAGraph:
        all_reduce = getattr(torch.ops.symm_mem, f"{algorithm}_all_reduce_out")
        source.fill_(rank + 1)
        all_reduce(source[:length], "sum", group, result[:length])
        if not result[:length].eq(size * (size + 1) // 2).all():
            sys.exit(f"PyTorch's {algorithm} sum of {length} elements is wrong")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(calls):
                all_reduce(source[:length], "sum", group, result[:length])
        return graph

    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    print("ready", flush=True)
    for line in sys.stdin:
        algorithm, count, calls = line.split()
        graph = graph_of(algorithm, int(count) // 2, int(calls))
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        print(start.elapsed_time(end) * 1000 / int(calls), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    rank, size, device, largest = map(int, sys.argv[1:5])
    main(rank, size, device, largest, sys.argv[5])
