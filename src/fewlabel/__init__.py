"""fewlabel: the best model that a few labels allow, and a true report on it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fewlabel.core.garbage import accumulating

__version__ = "0.1.0"

if TYPE_CHECKING:
    from fewlabel.core.errors import UserError as UserError
    from fewlabel.core.settings import Settings as Settings
    from fewlabel.data.cohort import Cohort as Cohort
    from fewlabel.models.model import Model as Model
    from fewlabel.models.pretrained import Embedding as Embedding
    from fewlabel.models.pretrained import Pretrained as Pretrained
    from fewlabel.workflows.adapt import adapt as adapt
    from fewlabel.workflows.cache import cache as cache
    from fewlabel.workflows.cluster import Clustering as Clustering
    from fewlabel.workflows.cluster import cluster as cluster
    from fewlabel.workflows.demo import demo as demo
    from fewlabel.workflows.embed import embed as embed
    from fewlabel.workflows.embed import load_encoder as load_encoder
    from fewlabel.workflows.evaluate import evaluate as evaluate
    from fewlabel.workflows.fit import fit as fit
    from fewlabel.workflows.inspect import inspect as inspect
    from fewlabel.workflows.load import from_arrays as from_arrays
    from fewlabel.workflows.load import load as load
    from fewlabel.workflows.output import Output as Output
    from fewlabel.workflows.predict import load_model as load_model
    from fewlabel.workflows.predict import predict as predict
    from fewlabel.workflows.pretrain import pretrain as pretrain
    from fewlabel.workflows.run import Findings as Findings
    from fewlabel.workflows.run import Run as Run
    from fewlabel.workflows.sheet import sheet as sheet
    from fewlabel.workflows.shift import shift as shift
    from fewlabel.workflows.similar import similar as similar
    from fewlabel.workflows.study import study as study
    from fewlabel.workflows.suggest import suggest as suggest

# Each is imported on first use, so that `fewlabel --help` does not wait for torch.
_HOMES = {
    "Clustering": "workflows.cluster",
    "Cohort": "data.cohort",
    "Embedding": "models.pretrained",
    "Findings": "workflows.run",
    "Model": "models.model",
    "Output": "workflows.output",
    "Pretrained": "models.pretrained",
    "Run": "workflows.run",
    "Settings": "core.settings",
    "UserError": "core.errors",
    "adapt": "workflows.adapt",
    "cache": "workflows.cache",
    "cluster": "workflows.cluster",
    "demo": "workflows.demo",
    "embed": "workflows.embed",
    "evaluate": "workflows.evaluate",
    "fit": "workflows.fit",
    "from_arrays": "workflows.load",
    "inspect": "workflows.inspect",
    "load": "workflows.load",
    "load_encoder": "workflows.embed",
    "load_model": "workflows.predict",
    "predict": "workflows.predict",
    "pretrain": "workflows.pretrain",
    "sheet": "workflows.sheet",
    "shift": "workflows.shift",
    "similar": "workflows.similar",
    "study": "workflows.study",
    "suggest": "workflows.suggest",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with accumulating():
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
