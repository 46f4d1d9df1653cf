"""Tiny checkpoints with seeded random weights."""

import json
import string

import open_clip
import timm
import torch
import transformers
from open_clip.tokenizer import SimpleTokenizer
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = "a an the of photo image closeup red green blue cat dog fox bird"
AWKWARD_TEXTS = [
    "a photo of a cat.",
    "A Photo Of A DOG",
    "rolled_in scale",
    "café crème, naïve Ångström",
    "e\u0301clair",
    "猫の写真",
    "a 🐈 and a 👍🏽",
    "salt &amp; pepper",
    "pass/fail: <5 mm, it's 1024x768!",
    "  tabs\tand\nlines  ",
    "",
    "a very long red fox " * 40,
]
VIT = {"image_size": 32, "patch_size": 8, "width": 64, "head_width": 32, "layers": 3}
RESNET = {"image_size": 64, "width": 8, "head_width": 64, "layers": [1, 2, 1, 1]}


def shake(model, seed=0):
    """Default initialisation leaves norms at 1 and biases at 0, which would hide a misplaced one."""
    generator = torch.Generator().manual_seed(seed)
    for name, weight in model.named_parameters():
        noise = torch.randn(weight.shape, generator=generator)
        if weight.ndim > 1:
            weight.data = noise * 0.7 * weight[0].numel() ** -0.5
        elif "logit" not in name:
            weight.data = (weight.data == 1) + 0.05 * noise
    return model.eval()


def write_tiny_siglip(folder):
    letters = string.ascii_lowercase + string.digits
    pieces = ["<pad>", "</s>", "<unk>", "▁", *letters, *(f"▁{word}" for word in WORDS.split())]
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=2))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    tower = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.SiglipConfig(
        text_config={
            **tower,
            "num_hidden_layers": 1,
            "vocab_size": len(pieces),
            "max_position_embeddings": 24,
        },
        vision_config={**tower, "num_hidden_layers": 3, "image_size": 32, "patch_size": 8},
    )
    model = shake(transformers.SiglipModel(config))
    model.logit_scale.data.fill_(4.6)
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def write_transformers_clip(folder, tokenizer=True, **tower):
    """OpenAI's architecture, with QuickGELU and CLIP's whole vocabulary."""
    tower = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2, **tower}
    config = transformers.CLIPConfig(
        text_config={**tower, "num_hidden_layers": 2},
        vision_config={**tower, "num_hidden_layers": 3, "image_size": 32, "patch_size": 8},
        projection_dim=24,
    )
    shake(transformers.CLIPModel(config)).save_pretrained(folder)
    transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32).save_pretrained(folder)
    if tokenizer:
        table = SimpleTokenizer()
        renamed = {"<start_of_text>": "<|startoftext|>", "<end_of_text>": "<|endoftext|>"}
        words = {renamed.get(word, word): i for word, i in table.encoder.items()}
        transformers.CLIPTokenizer(words, list(table.bpe_ranks)).save_pretrained(folder)
    return folder


def open_clip_config(vision=VIT, text=(), **more):
    text = {"width": 32, "heads": 2, "layers": 2, **dict(text)}
    return {"embed_dim": 24, "quick_gelu": True, "vision_cfg": vision, "text_cfg": text, **more}


def seeded_open_clip(config):
    return shake_batch_norms(shake(open_clip.CLIP(**config)))


def shake_batch_norms(model):
    generator = torch.Generator().manual_seed(1)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.data = 1.5 + module.weight.data % 0.5  # or the image fades out on its way through
            module.bias.data += 0.4  # or the ReLUs cut off nearly all of a faint one
    for name, statistic in model.named_buffers():
        if "running_" in name:
            statistic += 0.2 * torch.rand(statistic.shape, generator=generator)
    return model


def write_open_clip(folder, config, **preprocessing):
    folder.mkdir(exist_ok=True)
    save_file(seeded_open_clip(config).state_dict(), folder / "open_clip_model.safetensors")
    described = {"model_cfg": config, "preprocess_cfg": preprocessing}
    (folder / "open_clip_config.json").write_text(json.dumps(described))
    return folder


def write_siglip2(folder):
    """SigLIP with Gemma's tokenizer, which keeps capitals and punctuation, and has a token for padding."""
    write_tiny_siglip(folder)
    pieces = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "▁", *string.ascii_letters[:40], *"+-<>."]
    words = {piece: i for i, piece in enumerate(pieces)}
    settings = {"add_bos_token": False, "add_eos_token": True, "padding_side": "right"}
    transformers.GemmaTokenizer(words, [], **settings).save_pretrained(folder)
    transformers.SiglipImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder


def write_mobileclip(folder):
    """A FastViT beside a text tower that has no mask, and yet is pooled at the end token."""
    shape = {"layers": [1, 1, 1, 1], "embed_dims": [16, 32, 64, 64]}
    vision = {"timm_model_name": "fastvit_mci0", "timm_pool": "avg", "timm_proj": None, "image_size": 64}
    config = open_clip_config(
        vision | {"timm_model_kwargs": shape}, {"no_causal_mask": True}, quick_gelu=False
    )
    return write_open_clip(folder, config, mean=[0] * 3, std=[1] * 3, interpolation="bilinear")


def write_dinov2(folder):
    """Trained on 7 x 7 patches and run on 4 x 4, as the real one is trained at 518 pixels and run at 224."""
    config = transformers.Dinov2Config(
        hidden_size=64, num_hidden_layers=3, num_attention_heads=2, mlp_ratio=2, image_size=56, patch_size=8
    )
    model = shake(transformers.Dinov2Model(config))
    for name, weight in model.named_parameters():
        if "lambda1" in name:
            weight.data *= torch.linspace(0.3, 1.5, len(weight))
    model.embeddings.position_embeddings.data *= 20
    model.save_pretrained(folder)
    processor = transformers.BitImageProcessorPil(size={"shortest_edge": 36}, crop_size=32)
    processor.save_pretrained(folder)
    return folder


TIMM = {
    "resnet": ("resnet18", {"layers": [1, 1, 1, 1], "channels": [16, 32, 48, 64]}),
    "mobilenet2": ("mobilenetv2_035", {"depth_multiplier": 0.1}),
    "mobilenet": ("mobilenetv3_small_050", {"depth_multiplier": 0.1}),
    "convnext": ("convnext_atto", {"depths": [1, 1, 1, 1], "dims": [16, 32, 48, 64]}),
    "vit": ("vit_tiny_patch16_224", {"img_size": 64, "embed_dim": 48, "depth": 3}),
    "swin": ("swin_tiny_patch4_window7_224", {"img_size": 64, "embed_dim": 24, "depths": [1, 1, 1, 1]}),
}


def write_timm(folder, kind="resnet", **preprocessing):
    """One of `TIMM`, with a classifier, at 64 pixels."""
    architecture, arguments = TIMM[kind]
    model = shake_batch_norms(shake(timm.create_model(architecture, num_classes=5, **arguments)))
    given = {**model.pretrained_cfg, "input_size": [3, 64, 64], "num_classes": 5, **preprocessing}
    config = {"architecture": architecture, "pretrained_cfg": given, "model_args": arguments}
    folder.mkdir(exist_ok=True)
    save_file(model.state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder
