"""Files of a model on the Hugging Face hub. Nothing else in the product touches the network."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from fewlabel.core.errors import PassingError
from fewlabel.core.extras import library
from fewlabel.core.progress import hushed, is_quiet, say

ANSWER_SECONDS = 10


class Unavailable(PassingError):
    """Weights exist, for all we know, but cannot be had here and now."""

    reachable = False  # the hub answered, so another model may be had


class Repository:
    def __init__(self, name: str) -> None:
        self.name, self.hub, self.reached = name, library("huggingface_hub"), False

    def has_cached(self, *names: str) -> bool:
        return any(isinstance(self.hub.try_to_load_from_cache(self.name, name), str) for name in names)

    def file(self, *names: str) -> Path | None:
        """The first of `names` that is cached; or else, the first that the hub has, downloaded."""
        cached = {name: self.hub.try_to_load_from_cache(self.name, name) for name in names}
        for path in cached.values():
            if isinstance(path, str):
                return Path(path)
        # Anything but None records that the hub has no such file.
        downloads = (self._download(name) for name, path in cached.items() if path is None)
        return next(filter(None, downloads), None)

    def _download(self, name: str) -> Path | None:
        hub, errors = self.hub, self.hub.errors
        if hub.constants.HF_HUB_OFFLINE:
            raise self._unavailable("they are not in the cache, and HF_HUB_OFFLINE is set")
        hub.constants.HF_HUB_DISABLE_TELEMETRY = True
        try:
            with hushed("huggingface_hub"), self._without_bars() if is_quiet() else nullcontext():
                self._reach()
                return Path(hub.hf_hub_download(self.name, name))
        except errors.LocalEntryNotFoundError as error:
            raise self._failed(error.__cause__ or error) from None
        except errors.EntryNotFoundError:
            return None
        except Exception as error:  # the HTTP client, and so its errors, differ between the hub's versions
            raise self._failed(error) from None

    def _reach(self) -> None:
        """Ask once after a small file: a download would retry, and wait as long as HF_HUB_ETAG_TIMEOUT says."""
        if self.reached:
            return
        self.reached = True
        say(f"Downloading the weights of {self.name} from {self._host()}. None of your data is sent.")
        try:
            self.hub.get_hf_file_metadata(self.hub.hf_hub_url(self.name, "config.json"), timeout=ANSWER_SECONDS)
        except self.hub.errors.EntryNotFoundError:
            return

    @contextmanager
    def _without_bars(self) -> Iterator[None]:
        # The hub's own switch warns where the environment says otherwise; this one overrules it.
        switch = library("huggingface_hub.utils.tqdm")
        before = switch.HF_HUB_DISABLE_PROGRESS_BARS
        vars(switch)["HF_HUB_DISABLE_PROGRESS_BARS"] = True
        try:
            yield
        finally:
            vars(switch)["HF_HUB_DISABLE_PROGRESS_BARS"] = before

    def _host(self) -> str:
        """A mirror's address, without any password in it."""
        return self.hub.constants.ENDPOINT.split("//")[-1].rpartition("@")[2]

    def _failed(self, error: BaseException) -> Unavailable:
        failure = self._unavailable(self._cause(error))
        failure.reachable = getattr(error, "response", None) is not None
        return failure

    def _cause(self, error: BaseException) -> str:
        if isinstance(error, self.hub.errors.GatedRepoError):
            return "the model is gated, so accept its terms on the hub and log in with `hf auth login`"
        if isinstance(error, self.hub.errors.RepositoryNotFoundError):
            return "the hub has no such model, or it is private"
        if (response := getattr(error, "response", None)) is not None:
            return f"the hub refused with HTTP {response.status_code}"
        if isinstance(error, OSError) and error.strerror:
            return error.strerror
        return f"the hub cannot be reached ({type(error).__name__})"

    def _unavailable(self, cause: str) -> Unavailable:
        return Unavailable(
            f"The weights of {self.name} cannot be had: {cause}. "
            "You can download them elsewhere and give their folder or file as --encoder."
        )
