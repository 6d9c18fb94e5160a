"""The settings under `sandbox`. Every run reads them, so they stand apart from the code that confines."""

from attrs import frozen


@frozen(kw_only=True)
class SandboxSettings:
    enabled: bool = True
    network: bool = False
    writable: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
