"""Full tool output, kept on disk under the id of its call."""

from pathlib import Path


class OutputStore:
    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
