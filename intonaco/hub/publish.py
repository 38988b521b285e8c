"""Uploads a model or the demo with huggingface_hub's own client and login."""

import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, SpaceHardware, get_token
from huggingface_hub.utils import validate_repo_id

from .. import __version__
from ..pipelines.errors import IntonacoError
from .export import export_model, export_space

# ZeroGPU has no hourly charge, and is the only hardware on which a free account can create a Gradio Space.
SPACE_OPTIONS: dict[str, Any] = {"space_sdk": "gradio", "space_hardware": SpaceHardware.ZERO_A10G}


def publish_repository(model: str | None, repository: str, public: bool, self_contained: bool, dry_run: bool) -> str:
    """Without a `model`, publish the demo. Return the text to print."""
    try:
        validate_repo_id(repository)
    except ValueError as error:
        raise IntonacoError(f"{repository!r} is not a repository's name, such as OWNER/NAME.") from error
    if not dry_run and get_token() is None:
        raise IntonacoError("You are not logged in to the Hub; run `hf auth login` first.")
    kind = "model" if model else "space"
    with tempfile.TemporaryDirectory() as parent:
        directory = Path(parent, "repository")
        if model:
            export_model(model, directory, self_contained, repository)
        else:
            export_space(directory)
        if dry_run:
            files = sorted(path for path in directory.rglob("*") if path.is_file())
            listing = [f"{path.stat().st_size:>12,} {path.relative_to(directory).as_posix()}" for path in files]
            access = "public" if public else "private"
            return "\n".join([*listing, f"Would upload these to the {kind} {repository} ({access}, if it is new)."])
        api = HfApi()
        try:
            options = {} if model else SPACE_OPTIONS
            created = api.create_repo(repository, repo_type=kind, private=not public, exist_ok=True, **options)
            if not public and not api.repo_info(created.repo_id, repo_type=kind).private:
                raise IntonacoError(f"{repository} exists and is public; add --public to upload to it.")
            api.upload_folder(
                repo_id=created.repo_id,
                repo_type=kind,
                folder_path=directory,
                commit_message=f"Publish with Intonaco {__version__}",
            )
        except IntonacoError:
            raise
        except Exception as error:  # The Hub client raises many unrelated types.
            raise IntonacoError(f"The upload to {repository} failed: {' '.join(str(error).split())[:300]}") from error
    return str(created)
