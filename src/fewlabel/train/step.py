"""One training step; on CUDA, replayed from a graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fewlabel.core.spanning import average_
from fewlabel.data.batches import Batch
from fewlabel.objectives.base import Objective, Phase, Update
from fewlabel.train.device import mixed_precision, products_in_tf32
from fewlabel.train.optimisers import LAMB, LARS
from fewlabel.train.schedule import Optimiser

EAGER_STEPS = 3  # cuDNN chooses its kernels and the optimisers allocate their state before the capture
CHECKED_PACKAGES = ("fewlabel", "torch", "timm", "transformers")


def is_capturable(objective: Objective) -> bool:
    """A graph would silently freeze the host's random numbers, so a user's class must declare itself `capturable`."""
    return all(
        getattr(it, "capturable", type(it).__module__.partition(".")[0] in CHECKED_PACKAGES)
        for it in objective.modules()
    )


class Step:
    """Augmentation, forward, backward and the optimiser for each of a phase's updates, on whatever `batch` holds.

    A graph freezes Python numbers, so all that follows the schedule lives in tensors.
    """

    def __init__(
        self, objective: Objective, phase: Phase, batch: Batch, *, optimiser: Optimiser, capture: bool
    ) -> None:
        self.objective = objective
        updates = phase.updates
        self.batch = batch
        self.device = batch.x.device
        self.capture = capture and self.device.type == "cuda" and is_capturable(objective)
        self.shared, self.losses = phase.shared, [update.loss for update in updates]
        self.may_compile = self.capture
        self.progress, self.loss = (torch.zeros((), device=self.device) for _ in range(2))
        self.rates = {pace: torch.zeros((), device=self.device) for update in updates for _, pace in update.paced()}
        self.optimisers = [self._optimiser(update, optimiser) for update in updates]
        self._graph: torch.cuda.CUDAGraph | None = None
        self._taken = 0

    def __call__(self, rate: float, progress: float) -> Tensor:
        """Take one step. The next one overwrites the returned loss, which is that of the last update."""
        for pace, tensor in self.rates.items():
            tensor.fill_(pace * rate)
        self.progress.fill_(progress)
        if not self.capture:
            self._run()
        elif self._taken < EAGER_STEPS:
            self._run_on_side_stream()
        else:
            if self._graph is None:
                self._graph = torch.cuda.CUDAGraph()
                # This records, and runs nothing. The default stream would stay on the first card ever used.
                # Other threads, which read ahead or watch the other processes, may go on using CUDA.
                with torch.cuda.graph(self._graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
                    self._run()
            self._graph.replay()
        self._taken += 1
        return self.loss

    def compile(self, backend: str = "inductor") -> None:
        """Fuse the kernels of the loss from the next step on, which is then captured anew."""
        self.shared, *self.losses = (_compiled(it, backend) for it in (self.shared, *self.losses))
        self.may_compile = False
        self.release()

    def release(self) -> None:
        """Let go of the graph. While one holds their exchanges, processes cannot part."""
        if self._graph:
            torch.cuda.synchronize(self.device)
        self._graph, self._taken = None, 0

    def _optimiser(self, update: Update, settings: Optimiser) -> torch.optim.Optimizer:
        groups = [
            {
                "params": [it for it in module.parameters() if it.requires_grad and (it.ndim > 1) == matrices],
                "lr": self.rates[pace],
                "weight_decay": settings.weight_decay * (matrices or settings.coupled),
            }
            for module, pace in update.paced()
            for matrices in (True, False)
        ]
        if settings.name != "adam":
            return {"lars": LARS, "lamb": LAMB}[settings.name](groups, betas=settings.betas)
        return torch.optim.Adam(
            groups,
            betas=settings.betas,
            decoupled_weight_decay=not settings.coupled,
            fused=True,
            capturable=self.device.type == "cuda",
        )

    @products_in_tf32(True)
    def _run(self) -> None:
        with mixed_precision(self.device):
            shared = self.shared(self.batch)
        for loss_of, optimiser in zip(self.losses, self.optimisers, strict=True):
            optimiser.zero_grad()
            with mixed_precision(self.device):
                loss = loss_of(shared)
            weights = [weight for group in optimiser.param_groups for weight in group["params"]]
            loss.backward(inputs=weights)
            loss = loss.detach().float()
            average_([loss, *(it.grad for it in weights if it.grad is not None)])
            optimiser.step()
        with torch.no_grad():
            self.objective.after_step(self.progress)
            self.loss.copy_(loss)

    def _run_on_side_stream(self) -> None:
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            self._run()
        torch.cuda.current_stream().wait_stream(side)


def _compiled(function: Callable[[Any], Any], backend: str) -> Callable[[Any], Any]:
    """What cannot be compiled, for want of Triton or of a C compiler, runs as it did."""
    from torch._dynamo import config

    # All that is compiled counts as versions of this one lambda, and by default the ninth would be left as it is.
    patient = config.patch(suppress_errors=True, recompile_limit=config.accumulated_recompile_limit)
    return patient(torch.compile(lambda it: function(it), backend=backend, dynamic=False))
