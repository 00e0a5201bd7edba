"""The libraries' real classes with few, random weights, saved as their Hub repositories are."""

import json
import string

import safetensors.torch
import torch
import transformers as T
from torch import nn

from canon_gym.learning.runtime import seeded

TEXT_BLOCKS = 6


def sam3(folder):
    small = {"hidden_size": 32, "num_attention_heads": 2}
    block = {**small, "intermediate_size": 32, "num_layers": 1, "initializer_range": 0.2}
    vit = {**small, "intermediate_size": 32, "num_hidden_layers": 1, "image_size": 56, "pretrain_image_size": 56}
    vit |= {"model_type": "sam3_vit_model", "window_size": 2, "global_attn_indexes": [0], "initializer_range": 0.2}
    letters = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    vocabulary = {token: index for index, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    text = {**small, "intermediate_size": 32, "num_hidden_layers": TEXT_BLOCKS, "max_position_embeddings": 32}
    text |= {"model_type": "clip_text_model", "vocab_size": len(vocabulary), "bos_token_id": 52, "eos_token_id": 53}
    config = T.Sam3Config(
        vision_config={"backbone_config": vit, "fpn_hidden_size": 32, "initializer_range": 0.2},
        text_config=text,
        geometry_encoder_config=block,
        detr_encoder_config=block,
        detr_decoder_config={**block, "num_queries": 6},
        mask_decoder_config={**small, "initializer_range": 0.2},
        initializer_range=0.2,
    )
    with seeded(0):
        model = T.Sam3Model(config)
    nn.init.constant_(model.detr_decoder.presence_head.layer3.bias, 5)  # Or it would find nothing.
    model.save_pretrained(folder)
    images = T.Sam3ImageProcessor(size={"height": 56, "width": 56})
    T.Sam3Processor(images, T.CLIPTokenizer(vocab=vocabulary, merges=[])).save_pretrained(folder)
    return folder


def grounding_dino(folder):
    # The model knows BERT's ids of the special tokens and the full stop.
    known = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: ".", 200: "red", 201: "cube"}
    vocabulary = {known.get(index, f"[unused{index}]"): index for index in range(1030)}
    swin = {"model_type": "swin", "embed_dim": 8, "depths": [1] * 4, "num_heads": [1] * 4, "out_indices": [2, 3, 4]}
    bert = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = T.GroundingDinoConfig(
        backbone_config=swin, text_config={"model_type": "bert", "vocab_size": 1030, **bert}, d_model=32,
        encoder_layers=1, decoder_layers=2, encoder_ffn_dim=32, decoder_ffn_dim=32, num_queries=5,
    )  # fmt: skip
    with seeded(0):
        T.GroundingDinoForObjectDetection(config).save_pretrained(folder)
    images = T.GroundingDinoImageProcessor(size={"shortest_edge": 224, "longest_edge": 320})
    T.GroundingDinoProcessor(images, T.BertTokenizer(vocab=vocabulary)).save_pretrained(folder)
    return folder


def depth_anything(folder, kind):
    """`kind` is "relative" or "metric"."""
    dino = {"model_type": "dinov2", "hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2}
    dino |= {"image_size": 56, "out_indices": [1, 2, 3, 4], "reshape_hidden_states": False}
    config = T.DepthAnythingConfig(
        backbone_config=dino, reassemble_hidden_size=16, neck_hidden_sizes=[8] * 4, fusion_hidden_size=8,
        head_hidden_size=8, depth_estimation_type=kind, initializer_range=0.12,
    )  # fmt: skip
    with seeded(0):
        model = T.DepthAnythingForDepthEstimation(config)
    nn.init.constant_(model.head.conv3.bias, 1)
    model.save_pretrained(folder)
    T.DPTImageProcessor(size={"height": 56, "width": 56}).save_pretrained(folder)
    return folder


def da3(folder):
    """DA3-SMALL, since the library builds nothing smaller."""
    from depth_anything_3.cfg import create_object, load_config
    from depth_anything_3.registry import MODEL_REGISTRY

    with seeded(0), torch.no_grad():
        model = create_object(load_config(MODEL_REGISTRY["da3-small"]))
    safetensors.torch.save_model(nn.ModuleDict({"model": model}), str(folder / "model.safetensors"))
    (folder / "config.json").write_text(json.dumps({"model_name": "da3-small"}))
    return folder
