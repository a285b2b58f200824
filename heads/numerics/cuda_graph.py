"""CUDA graphs that remove the kernel launch overhead from a step of many small operations."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

# Warm-up calls build what cannot be captured: optimizer state, cuDNN plans and cached tables.
WARMUP_CALL_COUNT = 2


class CudaGraphRunner:
    """Calls `step`. On a GPU, it captures a CUDA graph for each input shape and replays that.

    Args:
        step: A function from tensors to a tensor. It must keep its state in tensors that it updates
            in place, copy nothing to the host, and draw random numbers only from `generator` or the
            default generator.
        device: The device that `step` runs on. Unless it is a CUDA device, `step` is called
            directly.
        generator: The generator that `step` uses, or None for the default one.
    """

    def __init__(
        self, step: Callable[..., Tensor], device: torch.device, generator: torch.Generator | None
    ) -> None:
        self._step, self._device, self._generator = step, device, generator
        self._call_counts: dict[tuple[torch.Size, ...], int] = {}
        self._graphs: dict[object, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}

    def __call__(self, *inputs: Tensor) -> Tensor:
        """Run one step.

        Args:
            *inputs: The arguments of `step`, of any shapes.

        Returns:
            The result of `step`. The next replay overwrites it.
        """
        if self._device.type != "cuda":
            return self._step(*inputs)
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self._graphs:
            self._call_counts[shapes] = self._call_counts.get(shapes, 0) + 1
            if self._call_counts[shapes] <= WARMUP_CALL_COUNT:
                return self._run_on_side_stream(lambda: self._step(*inputs))
            self._run_on_side_stream(
                lambda: self._capture_graph(shapes, [tensor.clone() for tensor in inputs])
            )
        graph, static_inputs, result = self._graphs[shapes]
        for static_input, tensor in zip(static_inputs, inputs, strict=True):
            static_input.copy_(tensor)
        graph.replay()
        return result

    def _capture_graph(self, shapes: object, static_inputs: list[Tensor]) -> Tensor:
        """Capture without `torch.cuda.graph`, which empties the allocator's cache every time."""
        graph, latest_graph = torch.cuda.CUDAGraph(), _get_workspace(self._device)[1]
        if self._generator is not None:
            graph.register_generator_state(self._generator)
        pool = latest_graph[0].pool() if latest_graph else None
        graph.capture_begin(pool=pool, capture_error_mode="thread_local")
        try:
            result = self._step(*static_inputs)
        finally:
            graph.capture_end()
        latest_graph[:] = [graph]
        self._graphs[shapes] = graph, static_inputs, result
        return result

    def _run_on_side_stream(self, function: Callable[[], Tensor]) -> Tensor:
        """Call `function` on a side stream, because the default stream cannot be captured."""
        side_stream = _get_workspace(self._device)[0]
        main_stream = torch.cuda.current_stream(self._device)
        side_stream.wait_stream(main_stream)
        with torch.cuda.stream(side_stream):
            result = function()
        main_stream.wait_stream(side_stream)
        return result


@cache
def _get_workspace(device: torch.device) -> tuple[torch.cuda.Stream, list[torch.cuda.CUDAGraph]]:
    """Return the side stream and the latest graph, whose memory pool the next capture reuses."""
    return torch.cuda.Stream(device), []
