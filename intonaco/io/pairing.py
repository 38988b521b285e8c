"""Finds the mask, sketch or other file that belongs to an image, by name."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from ..pipelines.errors import IntonacoError
from .storage import ANNOTATION_SUFFIXES, FORMAT_BY_SUFFIX, is_hidden_name, is_image_name, list_files

ROLE_WORDS = {
    "mask": "masks?|labels?|annotations?|damage|gt|seg(mentation)?",
    "sketch": "sketch(es)?",
    "colors": "colou?rs?",
    "protect": "protect(ion|ed)?",
    "reference": "ref(erence)?s?",
}
IMAGE_WORDS = "images?|img|photo|scan|orig(inal)?"
ANNOTATION_ROLES = ("mask", "sketch", "protect", "spots")


def normalize_name(name: str) -> str:
    """Ignore case, and whether an accent is composed, which differs between operating systems."""
    return unicodedata.normalize("NFKC", name).casefold()


def remove_role_word(stem: str, role: str) -> str:
    """Return `a` for `a_mask`, `a (mask)`, `mask-a` and the like."""
    return remove_word(stem, ROLE_WORDS.get(role, re.escape(role)), "[-_. ]+")


def remove_word(stem: str, word: str, separator: str) -> str:
    """Remove a match of the pattern `word` from the end of `stem`, or else from its start."""
    shortened, count = re.subn(rf"(?<=.){separator}\(?({word})\)?$", "", stem)
    return shortened if count else re.sub(rf"^({word}){separator}(?=.)", "", stem)


def get_loose_key(stem: str, word: str) -> str:
    """Return the same key for `image_7`, `Mask-7` and `7mask`, whatever their separators."""
    return " ".join(re.split("[-_. ]+", remove_word(stem, word, "[-_. ]*"))).strip()


def get_stem(name: Path) -> str:
    """A name with no known extension, such as `scan.001`, is its own stem."""
    return normalize_name(name.stem if name.suffix.lower() in (*FORMAT_BY_SUFFIX, *ANNOTATION_SUFFIXES) else name.name)


class PairedFileIndex:
    def __init__(self, directory: Path, role: str, image_names: Iterable[Path] = ()) -> None:
        """`image_names` are relative to their directory. One whose stem is unique also pairs across subdirectories."""
        self.directory, self.role = directory, role
        stems = {(name.parent, get_stem(name)) for name in image_names}
        self.directory_counts = Counter(stem for _, stem in stems)
        self.loose_counts = Counter(get_loose_key(stem, IMAGE_WORDS) for _, stem in stems)
        self.names_by_key: dict[str, list[tuple[Path, bool]]] = defaultdict(list)  # With whether it has the role word.
        self.names: list[Path] = []
        for name in list_files(directory):
            is_annotation = role in ANNOTATION_ROLES and name.suffix.lower() in ANNOTATION_SUFFIXES
            is_sidecar = name.name.lower().endswith(".aux.xml")
            if is_image_name(name) or (is_annotation and not is_sidecar and not is_hidden_name(name)):
                self.names.append(name)
                for key in {stem := get_stem(name), remove_role_word(stem, role)}:
                    self.names_by_key[key].append((name, key != stem))
                if not self.directory_counts.keys() & {stem, remove_role_word(stem, role)}:  # No image has its name.
                    self.names_by_key[f"/{get_loose_key(stem, ROLE_WORDS.get(role, role))}"].append((name, True))

    def find_files(self, name: Path, image_path: Path) -> list[Path]:
        """Return the equally good matches. For `a.jpg`, `a.jpg.png` is better than `a_mask.png`, then `a.png`."""
        stem, ranks = get_stem(name), defaultdict(list)
        keys = dict.fromkeys([normalize_name(name.name), stem, normalize_name(name.stem)])
        if self.loose_counts[loose_key := get_loose_key(stem, IMAGE_WORDS)] == 1:
            keys[f"/{loose_key}"] = None  # No stem has a slash.
        for key_rank, key in enumerate(keys):
            for other, has_role_word in self.names_by_key.get(key, []):
                path = self.directory / other
                is_elsewhere = normalize_name(other.parent.as_posix()) != normalize_name(name.parent.as_posix())
                if (is_elsewhere and self.directory_counts[stem] != 1) or is_same_file(path, image_path):
                    continue
                is_annotation = other.suffix.lower() in ANNOTATION_SUFFIXES
                if is_annotation and is_record(path):
                    continue
                differences = (other.name != name.name, other.stem != name.stem, other.parent != name.parent)
                ranks[
                    key.startswith("/"), is_elsewhere, key_rank, not has_role_word, is_annotation, differences
                ].append(path)
        return ranks[min(ranks)] if ranks else []

    def find_file(self, name: Path, image_path: Path) -> Path | None:
        """Only a mask is required."""
        paths = self.find_files(name, image_path)
        if len(paths) > 1:
            first, second = (path.relative_to(self.directory) for path in paths[:2])
            raise IntonacoError(f"Both {first} and {second} could be its {self.role}.")
        if not paths and self.role == "mask":
            raise IntonacoError(f"There is no mask of its name in {self.directory}.")
        return next(iter(paths), None)


def is_same_file(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.samefile(second)


def is_record(path: Path) -> bool:
    """Return whether `path` is the record of an image beside it, such as a detected mask."""
    return path.is_file() and path.with_suffix("").is_file() and b'"pixels_sha256"' in path.read_bytes()
