"""A torch.distributed.Store that the C++ program holds, so that it sees who waits for what."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from .link import Answer, Link

STORE_TIMED_OUT = "wait timeout in the simulated store"


def _as_bytes(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else bytes(value)


class Store(dist.Store):
    timeout: timedelta  # inherited, but missing from PyTorch's stubs

    def __init__(self, link: Link, space: str) -> None:
        super().__init__()
        self._link = link
        self._prefix = f"{space}/"

    def set(self, key: str, value: str | bytes) -> None:
        self._ask("set", [key], _as_bytes(value))

    def append(self, key: str, value: str | bytes) -> None:
        self._ask("append", [key], _as_bytes(value))

    def get(self, key: str) -> bytes:
        return bytes(self._ask_when_set("get", [key], self.timeout)[1])

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        self._ask_when_set("wait", keys, self.timeout if timeout is None else timeout)

    def add(self, key: str, amount: int) -> int:
        return int(self._ask("add", [key], number=amount)[0]["number"])

    def compare_set(self, key: str, expected: str | bytes, desired: str | bytes) -> bytes:
        before, after = _as_bytes(expected), _as_bytes(desired)
        return bytes(self._ask("compare_set", [key], before + after, number=len(before))[1])

    def check(self, keys: Sequence[str]) -> bool:
        return bool(self._ask("check", keys)[0]["number"])

    def delete_key(self, key: str) -> bool:
        return bool(self._ask("delete", [key])[0]["number"])

    def num_keys(self) -> int:
        return int(self._ask("count", [""])[0]["number"])

    def clone(self) -> "Store":
        return self

    def _ask(self, action: str, keys: Sequence[str], value: bytes = b"", **fields: Any) -> Answer:
        full_keys = [self._prefix + key for key in keys]
        return self._link.ask("store", [value], action=action, keys=full_keys, **fields)

    def _ask_when_set(self, action: str, keys: Sequence[str], timeout: timedelta) -> Answer:
        answer = self._ask(action, keys, blocks=True, timeout=timeout.total_seconds())
        if answer[0].get("expired"):
            raise dist.DistStoreError(f"{STORE_TIMED_OUT} after {timeout}, keys: {list(keys)}")
        return answer
