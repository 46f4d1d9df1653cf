"""Find a checkpoint by its hub id, folder or `ARCH:WEIGHTS`, and open it as an open_clip model."""

from dataclasses import replace
from pathlib import Path

from fewclip.base.errors import FewclipError, first_line
from fewclip.export.checkpoints import files, open_clip_layout, timm_layout, transformers_layout
from fewclip.export.checkpoints.layout import Checkpoint
from fewclip.export.checkpoints.structure import is_plain_vit


def _outline_folder(folder: Path) -> Checkpoint:
    if (folder / open_clip_layout.CONFIG).is_file():
        return open_clip_layout.outline_folder(folder)
    if not (folder / "config.json").is_file():
        raise FewclipError(
            f"{folder} has neither {open_clip_layout.CONFIG} nor config.json", "give a checkpoint's folder"
        )
    config = files.read_json(folder / "config.json")
    outline = timm_layout.outline if "architecture" in config else transformers_layout.outline
    return outline(folder, config)


def _check_outline(empty: Checkpoint, name: str, fast: bool) -> None:
    if fast and not is_plain_vit(empty.model):
        raise FewclipError(
            "--fast merges a ViT's tokens, and this image tower is no plain ViT", "leave it out"
        )
    if empty.vocabulary and (words := empty.vocabulary.tokenizer.get_vocab_size()) > empty.model.vocab_size:
        raise FewclipError(
            f"{name} has embeddings for {empty.model.vocab_size} tokens and a tokenizer of {words}",
            "give it its own tokenizer.json",
        )


def _open(name: str, fast: bool) -> Checkpoint:
    if Path(name).is_file():
        raise FewclipError(f"{name} is one file", f"give its folder, or its architecture too: ARCH:{name}")
    repository, snapshot = name.removeprefix("hf-hub:"), None
    if Path(name).is_dir():
        outline, source = _outline_folder(Path(name)), Path(name).resolve().name
    elif ":" in repository:
        outline = open_clip_layout.outline_architecture(*name.split(":", 1))
        source = outline.source
    else:
        snapshot = files.download(repository, files.SMALL_FILES)
        outline, source = _outline_folder(snapshot), name
    _check_outline(outline, name, fast)
    if snapshot:
        files.download_weights(repository, snapshot, outline.weights)
    return replace(outline, model=outline.load(), source=source, revision=snapshot.name if snapshot else None)


def open_checkpoint(name: str, fast: bool = False) -> Checkpoint:
    """What cannot be exported, or not with `fast`, is refused before its weights are fetched."""
    try:
        checkpoint = _open(name, fast)
    except FewclipError:
        raise
    except Exception as error:  # torch, timm, safetensors and open_clip each fail in their own way
        raise FewclipError(
            f"cannot open the checkpoint {name} ({first_line(error)})",
            "check that it is a whole checkpoint, and that it can be reached",
        ) from error
    for key, weight in checkpoint.model.named_parameters():
        if not weight.isfinite().all():
            raise FewclipError(f"{name} has NaN or infinity in {key}", "use a sound checkpoint")
    checkpoint.model.eval().requires_grad_(False)
    return checkpoint
