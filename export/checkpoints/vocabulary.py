"""A checkpoint's tokenizer, as one `tokenizers` file and the rules that the runtime applies around it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from open_clip.tokenizer import HFTokenizer, SimpleTokenizer
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer

from fewclip.base.errors import FewclipError
from fewclip.export.checkpoints.files import SMALL_FILES, Config, download, quiet, read_json
from fewclip.export.checkpoints.structure import is_causal, pools_at_end
from fewclip.runtime.bundle.manifest import TextRules

Tokenize = Callable[[list[str]], Any]  # texts to a tensor of their padded ids
_OPEN_CLIP_CLEANING = {
    "lower": ["unescape", "spaces", "lower"],
    "whitespace": ["unescape", "spaces"],
    "whitespace_underscore": ["unescape", "underscores", "spaces"],
    "canonicalize": ["unescape", "underscores", "punctuation", "lower", "spaces"],
}
_CLIP_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"


@dataclass(frozen=True)
class Vocabulary:
    """What the runtime gets, and the checkpoint's own library's tokenizer to check that against."""

    tokenizer: Tokenizer
    rules: TextRules
    original: Tokenize | None


def _rules(model: Any, cleaning: list[str], frame: list[int], pad_id: int) -> TextRules:
    """`frame` holds the ids of an empty text."""
    causal = is_causal(model)
    padded_to_end = pools_at_end(model) and not causal
    return TextRules(model.context_length, cleaning, frame[:-1], frame[-1], pad_id, causal, padded_to_end)


def from_bpe_table(model: Any, clean: str = "lower") -> Vocabulary:
    """CLIP's tokenizer, rebuilt from the table that open_clip ships."""
    table = SimpleTokenizer(context_length=model.context_length, clean=clean)
    tokenizer = Tokenizer(models.BPE(table.encoder, list(table.bpe_ranks), end_of_word_suffix="</w>"))
    tokenizer.add_special_tokens([table.decoder[i] for i in table.all_special_ids])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(f"(?i){_CLIP_WORDS}"), "removed", invert=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    rules = _rules(model, _OPEN_CLIP_CLEANING[clean], [table.sot_token_id, table.eot_token_id], 0)
    return Vocabulary(tokenizer, rules, table)


def _transformers_cleaning(model: Any, config: Config) -> list[str]:
    """What tokenizer.json leaves undone."""
    if is_causal(model):
        return []
    if config.get("tokenizer_class", "SiglipTokenizer").startswith("SiglipTok"):
        return ["lower", "punctuation", "spaces"]  # tokenizer.json keeps "<", ">" and "/"
    return ["lower"]  # SigLIP 2 was trained on lower case, and Gemma's tokenizer keeps capitals


def _file_tokenizer(folder: Path) -> tuple[Tokenizer, list[int]]:
    """The folder's `tokenizer.json`, and the ids that it gives an empty text."""
    if not (folder / "tokenizer.json").is_file():
        raise FewclipError(f"{folder} has no tokenizer.json", "copy it from the checkpoint's hub page")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if not (frame := tokenizer.encode("").ids):
        raise FewclipError(f"the tokenizer in {folder} adds no end token", "use a CLIP or SigLIP tokenizer")
    return tokenizer, frame


def from_open_clip(model: Any, text_cfg: Config, folder: Path | None) -> Vocabulary:
    """Follows the text tower's settings for its tokenizer, or refuses them."""
    given, name = text_cfg.get("tokenizer_kwargs") or {}, text_cfg.get("hf_tokenizer_name")
    clean = given.get("clean", "whitespace" if name else "lower")
    settings = {key: text_cfg.get(key) for key in ("tokenizer_mode", "tokenizer_type")} | given
    followed = {"clean": clean in _OPEN_CLIP_CLEANING, "strip_sep_token": bool(name)}
    for key, value in settings.items():
        if value and not followed.get(key):
            raise FewclipError(
                f"this checkpoint's tokenizer has {key}={value!r}, which is not supported",
                "use another checkpoint",
            )
    if not name:
        return from_bpe_table(model, clean)
    if folder is None or not (folder / "tokenizer.json").is_file():
        folder = download(name, SMALL_FILES)
    tokenizer, frame = _file_tokenizer(folder)
    with quiet():
        original = HFTokenizer(str(folder), model.context_length, clean, bool(given.get("strip_sep_token")))
    empty = original([""])[0].tolist()  # With strip_sep_token, its end token is the padding.
    rules = _rules(model, _OPEN_CLIP_CLEANING[clean], empty[: len(frame)], empty[-1])
    return Vocabulary(tokenizer, rules, original)


def from_transformers(model: Any, folder: Path) -> Vocabulary:
    """The folder's `tokenizer.json`, with texts cleaned as Transformers would."""
    tokenizer, frame = _file_tokenizer(folder)
    path = folder / "tokenizer_config.json"
    config = read_json(path) if path.is_file() else {}
    pad = config.get("pad_token")
    pad_id = tokenizer.token_to_id(pad["content"] if isinstance(pad, dict) else pad) if pad else frame[-1]
    rules = _rules(model, _transformers_cleaning(model, config), frame, pad_id)
    return Vocabulary(tokenizer, rules, _transformers_tokenizer(folder, rules) if config else None)


def _transformers_tokenizer(folder: Path, rules: TextRules) -> Tokenize | None:
    try:
        with quiet():
            original = AutoTokenizer.from_pretrained(folder, padding_side="right", trust_remote_code=False)
    except Exception:  # It may want a file that fewclip can do without, such as SigLIP's spiece.model.
        return None
    how = {"padding": "max_length", "max_length": rules.context, "truncation": True, "return_tensors": "pt"}
    lower = "lower" in rules.cleaning
    return lambda texts: original([text.lower() if lower else text for text in texts], **how).input_ids
