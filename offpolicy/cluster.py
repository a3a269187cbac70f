"""Calls to a Dask cluster that end, in a result or an error, whatever becomes of the cluster."""

from collections.abc import Callable
from concurrent.futures import CancelledError, Executor
from typing import Any

_SECONDS_FOR_A_NEW_WORKER = 30
_LOST = "The Dask scheduler was lost. Start it, and run again."


def is_dask(executor: Executor) -> bool:
    return type(executor).__module__.startswith("distributed.") and hasattr(executor, "_client")


def require_worker(client: Any, seconds: float) -> None:
    try:
        client.wait_for_workers(1, seconds)
    except TimeoutError:
        raise ConnectionError(
            f"The Dask cluster has had no worker for {seconds:g} seconds. Start workers, and run "
            "again."
        ) from None
    except OSError:
        raise ConnectionError(_LOST) from None


class Call:
    """A call on the cluster of a Dask executor.

    The executor's own futures wait for ever if no worker is left, and fail if one is lost just as
    its result is fetched.
    """

    def __init__(self, executor: Any, function: Callable[..., Any], *arguments: object) -> None:
        options = executor._kwargs | {"pure": False}
        self.future = executor._client.submit(function, *arguments, **options)

    def result(self) -> Any:
        from distributed import KilledWorker

        seconds = 1
        while True:
            try:
                return self.future.result(seconds)
            except TimeoutError:
                if self.future.status == "error" and isinstance(
                    self.future.exception(), TimeoutError
                ):
                    raise
                # A large result may just take longer to arrive.
                seconds *= 2 if self.future.done() else 1
                require_worker(self.future.client, _SECONDS_FOR_A_NEW_WORKER)
            except KilledWorker:
                raise ConnectionError(
                    "Each Dask worker that took up a batch has died. Give them more memory, or "
                    "lower batch_rows."
                ) from None
            except CancelledError:
                raise ConnectionError(_LOST) from None

    def cancel(self) -> None:
        self.future.release()
