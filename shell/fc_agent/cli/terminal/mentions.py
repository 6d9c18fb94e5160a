"""The images that a message names with `@`."""

import os
import re
from pathlib import Path

from fc_agent import AgentError
from fc_core.messages import Image

_IMAGE = r"\.(?:png|jpe?g|gif|webp)"
_MENTION = re.compile(rf"""(?<![^\s(])@(?:"([^"\n]+{_IMAGE})"|([^\s@]+{_IMAGE})(?=[.,;:!?)]*(?:\s|$)))""", re.I)


def image_names(text: str) -> list[str]:
    return list(dict.fromkeys(quoted or bare for quoted, bare in _MENTION.findall(text)))


def image_named(name: str, workspace: Path) -> Image | None:
    """None if there is no such file, since the message may ask for it to be made. Call it in a thread."""
    from fc_agent.workspace.images import UnusableImage, load_image

    if not os.path.isfile(path := workspace / os.path.expanduser(name)):
        return None
    try:
        return load_image(path)
    except UnusableImage as error:
        raise AgentError(f"{error} To send only its name, leave out the @.") from None
