"""--config=FILE[:PRESET] and --config.KEY=VALUE -> a config, and a name for its run."""

import hashlib
import re
import runpy
from collections.abc import Mapping
from pathlib import Path

from ml_collections import ConfigDict

from kws_jax.config import with_overrides
from kws_jax.errors import UserError
from kws_jax.packaged import CONFIGS


def _locate(reference: str) -> tuple[Path, str]:
    """(the file, the preset or "")."""
    name, preset = reference, ""
    if match := re.fullmatch(r"(.+):([\w-]*)", reference):
        name, preset = match.groups()
    packaged = {file.stem: file for file in sorted(CONFIGS.glob("*.py"))}
    if Path(name).is_file():
        return Path(name), preset
    if (stem := name.removeprefix("configs/").removesuffix(".py")) in packaged:
        return packaged[stem], preset
    raise UserError(f"There is no config {name}. The packaged ones are: {', '.join(packaged)}.")


def read_config(reference: str, overrides: Mapping[str, str] | None = None) -> ConfigDict:
    """Runs the file's `get_config([preset])`, and applies overrides as typed on a command line."""
    path, preset = _locate(reference)
    try:
        module = runpy.run_path(str(path))
        presets = module.get("PRESETS")
        if preset and presets and preset not in presets:
            raise UserError(f"{path.name} has no preset {preset}, only: {', '.join(presets)}.")
        config = module["get_config"](*[preset] if preset else [])
        return with_overrides(config, overrides or {})
    except UserError:
        raise
    except Exception as error:  # The file is the user's own code.
        cause = " ".join(str(error).split())
        raise UserError(f"{path} gave no config: {type(error).__name__}: {cause}") from error


def default_workdir(reference: str, overrides: Mapping[str, str]) -> Path:
    path, preset = _locate(reference)
    words = [path.stem, preset] if preset else [path.stem]
    if overrides:
        ordered = sorted(overrides.items())
        summary = ",".join(f"{key.rpartition('.')[2]}={Path(text).name}" for key, text in ordered)
        # The summary is lossy; the digest keeps different commands apart.
        digest = hashlib.sha256(ascii(ordered).encode()).hexdigest()[:6]
        words += [re.sub(r"[^\w.,=-]+", "_", summary)[:60], digest]
    return Path("runs", "-".join(words))
