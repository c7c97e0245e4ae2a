"""The official Speech Commands archives (Warden 2018, arXiv 1804.03209), downloaded once."""

import dataclasses
import logging
import shutil
import tarfile
from pathlib import Path

from tqdm import tqdm

from kws_jax.data.cache import cache_folder, cached
from kws_jax.data.layouts import word_directories
from kws_jax.data.layouts.context import ReadContext
from kws_jax.data.layouts.directory import Directory
from kws_jax.data.utterance import UNSPLIT, Listing
from kws_jax.errors import UserError

logger = logging.getLogger("kws_jax")

BASE_URL = "https://storage.googleapis.com/download.tensorflow.org/data/"
SHA256 = {
    "speech_commands_v0.01": "743935421bb51cccdb6bdd152e04c5c70274e935c82119ad7faeec31780d811d",
    "speech_commands_v0.02": "af14739ee7dc311471de98f5f9d2c9191b18aedfe957f4a6ff791c709868ff58",
    "speech_commands_test_set_v0.01": (
        "baa084f6b62c91de660ff0588ae4dfc4e4d534aa99ac0e5f406cba75836cbd00"
    ),
    "speech_commands_test_set_v0.02": (
        "cc2a00c1147c2254e9be3fa0f779d8c17421dc349b86366567a8edfa9acd51df"
    ),
}
ARCHIVES = {
    "speech_commands_v1": "speech_commands_v0.01",
    "speech_commands_v2": "speech_commands_v0.02",
}
# The official 12-class test sets.
_TEST_ARCHIVES = {
    "speech_commands_v1": "speech_commands_test_set_v0.01",
    "speech_commands_v2": "speech_commands_test_set_v0.02",
}
# The dev and test clips in each version's lists.
VERSION_OF_SIZES = {(6_798, 6_835): "v0.01", (9_981, 11_005): "v0.02"}


def _download(name: str) -> Path:
    import pooch  # It brings an HTTP stack that no other command should wait for.

    file = f"{name}.tar.gz"
    logger.info("Fetching %s into %s.", file, cache_folder())
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        # pooch names the file only after its checksum has matched.
        return Path(
            pooch.retrieve(BASE_URL + file, SHA256[name], file, cache_folder(), progressbar=True)
        )
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if "SHA256" in str(error) else type(error).__name__
        raise UserError(
            f"Could not download {BASE_URL}{file} ({cause}). "
            f"Try again, or put that file in {cache_folder()}."
        ) from error


def _extract(archive: Path, folder: Path) -> None:
    """Writes plain files alone, and none outside `folder`."""
    folder = folder.resolve()
    with tarfile.open(archive) as tar:
        for member in tqdm(tar, "Unpacking", unit=" files", mininterval=2):
            if member.isdir():
                continue
            target = (folder / member.name).resolve()
            source = tar.extractfile(member) if member.isfile() else None
            if source is None or not target.is_relative_to(folder):
                raise UserError(f"{archive} holds a link or an outside path: {member.name!r}.")
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                shutil.copyfileobj(source, file)


def _listing(name: str) -> Listing:
    folder = cached(name, lambda unfinished: _extract(_download(name), unfinished))
    directory, context = Directory(folder), ReadContext()
    if not word_directories.is_match(directory, context):
        raise UserError(f"{folder} has lost its clips: delete it, and it is unpacked again.")
    return dataclasses.replace(
        word_directories.read_listing(directory, context), layout="word_folders"
    )


def read(name: str, twelve_classes: bool) -> Listing:
    """Reads `name`, a key of ARCHIVES. With `twelve_classes`, tests on its test archive."""
    listing = _listing(ARCHIVES[name])
    if not twelve_classes:
        return listing
    test_archive = _TEST_ARCHIVES[name]
    splits = listing.splits | {"test": _listing(test_archive).splits[UNSPLIT]}
    test_source = f"{test_archive}.tar.gz"
    return dataclasses.replace(listing, splits=splits, test_source=test_source).with_notes(
        f"the {len(listing.splits['test'])} clips of testing_list.txt are not used: "
        f"the 12-class test split is {test_source}"
    )
