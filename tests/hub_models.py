"""Tiny random models of each `transformers` family, saved as a hub would hold them."""

import string

import torch
import transformers as hf

NAMES = ["N/A", "disc", "blob", "square"]
_LABELS = {"id2label": dict(enumerate(NAMES)), "label2id": {n: i for i, n in enumerate(NAMES)}}
_DETR = {
    **dict.fromkeys(["encoder_layers", "decoder_layers"], 1),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 2),
    **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim", "d_model"], 32),
    "num_queries": 10,
}
_RT_DETR = _DETR | {
    "decoder_layers": 2,
    "encoder_hidden_dim": 32,
    "decoder_in_channels": [32] * 3,
    "encoder_in_channels": [32] * 3,
}
_LAYERS = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
_ANY_SIZE = {"size": {"shortest_edge": 96, "longest_edge": 200}}
_ONE_SIZE = {"size": {"height": 96, "width": 96}}


def _resnet(*stages):
    sizes = {"embedding_size": 8, "hidden_sizes": [32] * 4, "depths": [1] * 4}
    return hf.ResNetConfig(**sizes, out_indices=list(stages))


def _clip_tokenizer():
    letters = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    words = ["!", *letters, "<|startoftext|>", "<|endoftext|>"]
    vocabulary = {word: index for index, word in enumerate(words)}
    return hf.CLIPTokenizer(vocab=vocabulary, merges=[], pad_token="!", model_max_length=24)


def _bert_tokenizer():
    known = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: "."}
    known |= {1013: "disc", 1014: "red", 1015: "square"}
    return hf.BertTokenizer(vocab={known.get(i, f"[unused{i}]"): i for i in range(1030)})


def _owl(config, model, processor):
    text = _LAYERS | {"vocab_size": 55, "max_position_embeddings": 24}
    vision = _LAYERS | {"image_size": 96, "patch_size": 16}
    network = model(config(text_config=text, vision_config=vision, projection_dim=32))
    return network, processor(**_ONE_SIZE), _clip_tokenizer()


FAMILIES = {
    "detr": lambda: (
        hf.DetrForObjectDetection(hf.DetrConfig(backbone_config=_resnet(4), **_DETR, **_LABELS)),
        hf.DetrImageProcessor(**_ANY_SIZE),
    ),
    "rt_detr": lambda: (
        hf.RTDetrForObjectDetection(
            hf.RTDetrConfig(backbone_config=_resnet(2, 3, 4), **_RT_DETR, **_LABELS)
        ),
        hf.RTDetrImageProcessor(**_ONE_SIZE),
    ),
    "d_fine": lambda: (
        hf.DFineForObjectDetection(
            hf.DFineConfig(backbone_config=_resnet(2, 3, 4), **_RT_DETR, **_LABELS)
        ),
        hf.RTDetrImageProcessor(**_ONE_SIZE),
    ),
    "owlvit": lambda: _owl(hf.OwlViTConfig, hf.OwlViTForObjectDetection, hf.OwlViTImageProcessor),
    "owlv2": lambda: _owl(hf.Owlv2Config, hf.Owlv2ForObjectDetection, hf.Owlv2ImageProcessor),
    "grounding_dino": lambda: (
        hf.GroundingDinoForObjectDetection(
            hf.GroundingDinoConfig(
                backbone_config=_resnet(2, 3, 4),
                text_config=hf.BertConfig(vocab_size=1030, **_LAYERS),
                **_DETR | {"decoder_layers": 2},
            )
        ),
        hf.GroundingDinoImageProcessor(**_ANY_SIZE),
        _bert_tokenizer(),
    ),
}


def save_model(family, folder):
    """Returns the network, its image processor and, if it has one, its tokenizer."""
    torch.manual_seed(0)
    parts = FAMILIES[family]()
    for module in parts[0].modules():  # as initialised, some say the same of every image
        if isinstance(module, torch.nn.Conv2d | torch.nn.Linear | torch.nn.BatchNorm2d):
            module.reset_parameters()
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
    parts[0].eval()
    for part in parts:
        part.save_pretrained(folder)
    return parts
