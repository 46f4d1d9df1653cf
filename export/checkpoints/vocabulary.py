"""A checkpoint's tokenizer, as one `tokenizers` file and the rules that the runtime applies around it."""

from pathlib import Path
from typing import Any

from open_clip.tokenizer import SimpleTokenizer
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from fewclip.base.errors import FewclipError
from fewclip.export.checkpoints.files import read_json
from fewclip.export.checkpoints.structure import is_causal, pools_at_end
from fewclip.runtime.bundle.manifest import TextRules

OPEN_CLIP_CLEANING = {
    "lower": ["unescape", "spaces", "lower"],
    "whitespace": ["unescape", "spaces"],
    "canonicalize": ["unescape", "underscores", "punctuation", "lower", "spaces"],
}
_CLIP_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"


def _rules(model: Any, cleaning: list[str], frame: list[int], pad_id: int) -> TextRules:
    """`frame` holds the ids of an empty text."""
    causal = is_causal(model)
    padded_to_end = pools_at_end(model) and not causal
    return TextRules(model.context_length, cleaning, frame[:-1], frame[-1], pad_id, causal, padded_to_end)


def from_bpe_table(model: Any, cleaning: list[str]) -> tuple[Tokenizer, TextRules]:
    """CLIP's tokenizer, rebuilt from the table that open_clip ships."""
    table = SimpleTokenizer()
    tokenizer = Tokenizer(models.BPE(table.encoder, list(table.bpe_ranks), end_of_word_suffix="</w>"))
    tokenizer.add_special_tokens([table.decoder[i] for i in table.all_special_ids])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(f"(?i){_CLIP_WORDS}"), "removed", invert=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer, _rules(model, cleaning, [table.sot_token_id, table.eot_token_id], 0)


def _transformers_cleaning(model: Any, config: dict[str, Any]) -> list[str]:
    """What tokenizer.json leaves undone."""
    if is_causal(model):
        return []
    if config.get("tokenizer_class", "SiglipTokenizer").startswith("SiglipTok"):
        return ["lower", "punctuation", "spaces"]  # tokenizer.json keeps "<", ">" and "/"
    return ["lower"]  # SigLIP 2 was trained on lower case, and Gemma's tokenizer keeps capitals


def from_folder(folder: Path, model: Any, cleaning: list[str] | None) -> tuple[Tokenizer, TextRules]:
    """The folder's `tokenizer.json`. Without `cleaning`, text is cleaned as Transformers would."""
    if not (folder / "tokenizer.json").is_file():
        raise FewclipError(f"{folder} has no tokenizer.json", "copy it from the checkpoint's hub page")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    path = folder / "tokenizer_config.json"
    config = read_json(path) if path.is_file() else {}
    if cleaning is None:
        cleaning = _transformers_cleaning(model, config)
    frame = tokenizer.encode("").ids
    if not frame:
        raise FewclipError(f"the tokenizer in {folder} adds no end token", "use a CLIP or SigLIP tokenizer")
    pad = config.get("pad_token")
    pad_id = tokenizer.token_to_id(pad["content"] if isinstance(pad, dict) else pad) if pad else frame[-1]
    return tokenizer, _rules(model, cleaning, frame, pad_id)
