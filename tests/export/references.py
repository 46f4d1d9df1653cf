"""A checkpoint as its own library loads, preprocesses and runs it. Nothing here comes from fewclip."""

import json
from dataclasses import dataclass
from functools import cache
from typing import Any

import open_clip
import timm
import torch
import transformers
from torch.nn.functional import normalize


@dataclass
class Reference:
    pixels: Any  # a PIL image to a (3, height, width) tensor
    image_tower: Any
    ids: Any = None  # texts to padded token ids
    text_tower: Any = None
    table: torch.nn.Embedding | None = None

    @torch.no_grad()
    def images(self, images):
        return normalize(
            self.image_tower(torch.stack([self.pixels(image.convert("RGB")) for image in images]))
        ).numpy()

    @torch.no_grad()
    def texts(self, texts):
        return normalize(self.text_tower(self.ids(texts))).numpy()

    def gradients(self, texts, cotangent):
        """(n, context, width): that of sum(cotangent * vectors) by the embeddings of the padded texts."""
        ids = self.ids(texts)
        embeddings = self.table(ids).detach().requires_grad_()
        with self.table.register_forward_hook(lambda *_: embeddings):
            vectors = normalize(self.text_tower(ids))
        return torch.autograd.grad(vectors, embeddings, torch.from_numpy(cotangent))[0].numpy()


def _transformers(name, processor, tokenizer):
    model = transformers.AutoModel.from_pretrained(name).eval()
    context = model.config.text_config.max_position_embeddings
    padding = {"padding": "max_length", "max_length": context, "truncation": True, "return_tensors": "pt"}
    return Reference(
        lambda image: processor(image, return_tensors="pt").pixel_values[0],
        lambda pixels: model.get_image_features(pixels).pooler_output,
        lambda texts: tokenizer(texts, **padding).input_ids,
        lambda ids: model.get_text_features(ids).pooler_output,
        model.text_model.embeddings.token_embedding,
    )


def pretrained(name):
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    if transformers.AutoConfig.from_pretrained(name).model_type == "dinov2":
        model = transformers.AutoModel.from_pretrained(name).eval()
        return Reference(
            lambda image: processor(image, return_tensors="pt").pixel_values[0],
            lambda pixels: model(pixels).pooler_output,
        )
    return _transformers(name, processor, transformers.AutoTokenizer.from_pretrained(name))


def from_open_clip(name, **keywords):
    model, _, transform = open_clip.create_model_and_transforms(name, **keywords)
    model.eval()
    return Reference(
        transform, model.encode_image, open_clip.tokenize, model.encode_text, model.token_embedding
    )


def from_timm(name):
    model = timm.create_model(name, pretrained=True).eval()
    return Reference(
        timm.data.create_transform(**timm.data.resolve_model_data_config(model)),
        lambda pixels: model.forward_head(model.forward_features(pixels), pre_logits=True),
    )


@cache
def reference(folder):
    if (folder / "open_clip_config.json").is_file():
        return from_open_clip(f"local-dir:{folder}")
    if "architecture" in json.loads((folder / "config.json").read_text()):
        return from_timm(f"local-dir:{folder}")
    if (folder / "preprocessor_config.json").is_file():
        return pretrained(folder)
    # The tiny SigLIP has no sentencepiece model, so its texts must already be clean.
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"), pad_token="</s>"
    )
    processor = transformers.SiglipImageProcessorPil(size={"height": 32, "width": 32})
    return _transformers(folder, processor, tokenizer)
