"""The weights that a run on images starts from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from fewlabel.core.errors import UserError
from fewlabel.core.progress import say
from fewlabel.core.settings import Settings, StartName
from fewlabel.models.hub import Unavailable
from fewlabel.models.stored import weights_digest
from fewlabel.models.weights import Start, find_start, is_architecture, random_start

USUAL_ARCHITECTURE = "resnet18"
USUAL_HUB_ENCODER = "vit_small_patch14_dinov2.lvd142m"
RANDOM, IMAGENET, A_FILE = "random", "imagenet", "file"


@dataclass(frozen=True)
class Starts:
    """`encoder` and `weights` are the user's options. Nothing is loaded or downloaded before it is needed."""

    encoder: str
    weights: str | None
    _found: dict[StartName, Start | None] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, settings: Settings) -> Starts:
        if settings.weights == A_FILE:
            raise UserError("These settings are of a run on weights from a file. Give that again, with --weights.")
        starts = cls(settings.encoder or USUAL_ARCHITECTURE, settings.weights)
        if starts.file and not Path(starts.file).expanduser().exists():
            raise UserError(f"--weights is {starts.weights!r}. Give random, imagenet, or a file of weights.")
        if starts.weights in (RANDOM, IMAGENET) and not is_architecture(starts.encoder):
            raise UserError(f"--weights {starts.weights} goes with an architecture, such as --encoder resnet50.")
        return starts

    @property
    def file(self) -> str | None:
        """The user's own file of weights."""
        return None if self.weights in (RANDOM, IMAGENET) else self.weights

    @property
    def is_named(self) -> bool:
        """Whether the user has chosen the weights themselves."""
        return bool(self.file) or not is_architecture(self.encoder)

    @property
    def architecture(self) -> str:
        """That of the random start and of ImageNet's."""
        return self.encoder if is_architecture(self.encoder) else USUAL_ARCHITECTURE

    @property
    def wanted(self) -> tuple[StartName, ...]:
        """The first is the run's own encoder."""
        if self.weights == RANDOM:
            return ("random",)
        if self.is_named:
            return "hub", "imagenet", "random"
        return ("imagenet", "random") if self.weights else ("imagenet", "random", "hub")

    def describe(self, *, masks: bool) -> str:
        hub = "the weights given" if self.is_named else "DINOv2-small"
        wanted = [name for name in self.wanted if name != "hub" or self.is_named or not masks]
        names = {"random": f"{self.architecture} from random weights", "imagenet": f"{self.architecture} from ImageNet"}
        return ", ".join(names.get(name, hub) for name in wanted)

    def digest(self) -> str | None:
        """Of the user's own weights, whose file may change under one name."""
        start = self.find("hub") if self.is_named else None
        return weights_digest(start.weights) if start and start.weights else None

    def find(self, name: StartName, *, needed: bool = False) -> Start | None:
        """None where weights that the user did not ask for cannot be had."""
        if name not in self._found:
            try:
                self._found[name] = self._load(name)
            except Unavailable as error:
                if needed or self.weights == name or (name == "hub" and self.is_named):
                    raise
                instead = "from random weights" if name == self.wanted[0] else "without them"
                say(f"{error} Going on {instead}.")
                self._found[name] = None
        return self._found[name]

    def first(self, settled: tuple[StartName, ...] | None) -> tuple[StartName, Start]:
        """The run's own start: the first of those `settled` earlier, or else the first that is at hand."""
        found = ((name, self.find(name, needed=bool(settled))) for name in settled or self.wanted)
        return next((name, start) for name, start in found if start)

    def recorded(self) -> Mapping[str, str]:
        """For a settings file, which holds no path."""
        is_path = Path(self.encoder).expanduser().exists() and not is_architecture(self.encoder)
        if is_path or self.file:
            return {"encoder": self.first(None)[1].backbone.name, "weights": A_FILE}
        return {"encoder": self.encoder}

    def _load(self, name: StartName) -> Start:
        if name != "hub":
            return (random_start if name == RANDOM else find_start)(self.architecture)
        if self.file:
            stated = self.encoder != USUAL_ARCHITECTURE and is_architecture(self.encoder)
            return find_start(self.file, self.encoder if stated else None)
        return find_start(self.encoder if self.is_named else USUAL_HUB_ENCODER)
