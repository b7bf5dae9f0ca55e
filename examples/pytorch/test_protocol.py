"""Tests the extension without PyTorch or a GPU, by handing it its own arrays.

nvshmem run --emulate -n 1 python3 test_protocol.py
"""

import multiprocessing
import unittest
from multiprocessing.connection import Connection

import nvshmem_torch

DEFAULT_STREAM = 0


def be_a_rank(rank: int, other: Connection) -> list[list[float]]:
    if rank == 0:
        other.send(unique_id := nvshmem_torch.unique_id())
    else:
        unique_id = other.recv()
    group = nvshmem_torch.Group(0, rank, 2, unique_id)
    array = group.full([2, 1], rank + 1)

    group.all_reduce(array, DEFAULT_STREAM)
    group.wait(DEFAULT_STREAM)
    as_a_tensor = array.tolist()
    array.all_reduce(group, DEFAULT_STREAM)
    results = [as_a_tensor, array.tolist()]

    case = unittest.TestCase()
    case.assertIn('"dltensor"', repr(array.at(1 - rank).__dlpack__()))
    case.assertRaisesRegex(ValueError, "0 names no stream", array.__dlpack__, stream=0)
    case.assertRaisesRegex(RuntimeError, "there is no PE 2", array.at(2).__dlpack__)
    group.finalize()
    return results


class Protocol(unittest.TestCase):
    def test_two_ranks_sum_an_array_through_dlpack_and_directly(self) -> None:
        spawning = multiprocessing.get_context("spawn")
        with spawning.Pool(2) as pool:
            results = pool.starmap_async(be_a_rank, enumerate(spawning.Pipe()), chunksize=1)
            self.assertEqual(results.get(timeout=120), [[[3, 3], [6, 6]]] * 2)


if __name__ == "__main__":
    unittest.main()
