"""Lets scripts that were written for CUDA run on the CPU, and says where that differs."""

from collections.abc import Callable

from . import api, placement


class Cuda:
    def __init__(self, device_count: int) -> None:
        self._device_count = device_count
        self._early_warnings: list[str] = []  # those from before the fork
        self._warn: Callable[[str], None] = self._early_warnings.append

    def install(self) -> None:
        placement.Placement(self.warn).install()
        api.install(self._device_count, self.warn)

    def warn(self, text: str) -> None:
        self._warn(text)

    def send_warnings_to(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        for text in self._early_warnings:
            warn(text)
