"""Large textures with their mipmaps, in one file of the user's cache that all processes map into memory.

A scene of scanned objects has 65 million texels, which would take each process 600 MB and two seconds. Mapped, they are
decoded once, and only the pages that an image reads are loaded.
"""

import hashlib
import os
import xml.etree.ElementTree as ET
from pathlib import Path
from typing import BinaryIO

import mujoco
import numpy as np

from canon_gym.caches import cache_folder
from canon_gym.envs.mujoco.assets import texels_of
from canon_gym.errors import WriteError
from canon_gym.locks import hold
from canon_gym.rendering.textures import MAX_LEVELS, Textures, pack

_NAME = "textures-1.bin"
"""It is a sequence of records, each a header and then its texels. The number is that of the format."""
_HEADER = np.dtype([("key", "V32"), ("count", "<i8"), ("levels", "<i8", (MAX_LEVELS, 4))])
_TEXEL = np.dtype(np.uint32)
_PATIENCE = 300


def cached_textures(xml: str, mipmaps: str) -> Textures:
    """Those of this model, as `assets.packed_textures` would give them. Its files must be named by absolute paths."""
    elements, path = list(ET.fromstring(xml).iterfind("asset/texture")), cache_folder() / _NAME
    keys = []
    try:
        with hold(path.with_suffix(".lock"), path, _PATIENCE), open(path, "r+b", opener=_creating) as file:
            levels, end = _records(file)
            for alone, files in map(_by_content, elements):
                keys.append(key := hashlib.sha256(f"{alone} {mipmaps} {mujoco.mj_versionString()}".encode()).digest())
                if key not in levels:  # MuJoCo decodes it, so that the native renderer has the same texels.
                    _append(file, end, key, pack([texels_of(mujoco.MjModel.from_xml_string(alone, files), 0)], mipmaps))
                    levels, end = _records(file)
            # Copy on write, since Numba would compile its kernels again for a read-only array.
            texels = np.asarray(np.memmap(file, _TEXEL, "c", shape=end // _TEXEL.itemsize))
    except OSError as error:
        raise WriteError(
            f"Cannot keep this scene's textures in {path}: {error.strerror}. Set XDG_CACHE_HOME to a folder with 2 GB "
            "of room."
        ) from error
    return Textures(texels, np.array([levels[key] for key in keys]), np.zeros(0, _TEXEL), len(keys))


def _creating(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o666)


def _by_content(element: ET.Element) -> tuple[str, dict[str, bytes]]:
    """A model of this texture alone, whose files are named by their hashes; and those files.

    MuJoCo has a cache of its own by name, which can miss an edit.
    """
    settings, files = {name: value for name, value in sorted(element.attrib.items()) if name != "name"}, {}
    for name, path in ((name, Path(value)) for name, value in settings.items() if name.startswith("file")):
        content = path.read_bytes()
        settings[name] = hashlib.sha256(content).hexdigest() + path.suffix
        files[settings[name]] = content
    texture = ET.tostring(ET.Element("texture", settings, name="alone"), encoding="unicode")
    return f"<mujoco><asset>{texture}</asset></mujoco>", files


def _records(file: BinaryIO) -> tuple[dict[bytes, np.ndarray], int]:
    """Each whole record's levels, as places in the file, and where the last of those records ends."""
    found, end, size = {}, 0, file.seek(0, os.SEEK_END)
    while (start := end + _HEADER.itemsize) <= size:
        file.seek(end)
        (header,) = np.frombuffer(file.read(_HEADER.itemsize), _HEADER)
        if not start < (stop := start + int(header["count"]) * _TEXEL.itemsize) <= size:
            break
        found[header["key"].tobytes()] = header["levels"] + (start // _TEXEL.itemsize, 0, 0, 0)
        end = stop
    return found, end


def _append(file: BinaryIO, end: int, key: bytes, texture: Textures) -> None:
    """The header comes last, so a writer that is killed leaves no record."""
    file.truncate(end)
    file.seek(end + _HEADER.itemsize)
    file.write(texture.texels.data)
    file.flush()
    os.fsync(file.fileno())
    file.seek(end)
    file.write(np.array([(key, len(texture.texels), texture.levels[0])], _HEADER).tobytes())
    file.flush()
