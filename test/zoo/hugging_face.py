"""Models from transformers, made from their configurations with random weights."""

import torch
import transformers as hf

from zoo.catalogue import Specimen, architecture, images

VOCABULARY = 67
SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
LAYER = {**SIZES, "intermediate_size": 48}
TEXT = {**LAYER, "vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
GROUPED = {**TEXT, "num_key_value_heads": 2, "head_dim": 8}
BOTH_HALVES = {"d_model": 32} | {
    f"{half}_{name}": size
    for half in ("encoder", "decoder")
    for name, size in (("layers", 1), ("attention_heads", 4), ("ffn_dim", 48))
}
SPECIAL_TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def build(model_class, **settings):
    config = model_class.config_class(**settings)
    _without_randomness(config)
    return model_class(config)


def _without_randomness(config):
    for name, value in vars(config).items():
        if isinstance(value, hf.PreTrainedConfig):
            _without_randomness(value)
        elif "drop" in name and isinstance(value, float):
            setattr(config, name, 0.0)
        elif name in ("use_cache", "apply_spec_augment"):
            setattr(config, name, False)


def tokens(length=12):
    return torch.randint(3, VOCABULARY, (3, length))


def padded_text(length=12):
    mask = (torch.arange(length) < torch.tensor([[length], [length - 3], [length // 2]])).long()
    return {"input_ids": tokens(length) * mask, "attention_mask": mask}


def on_text(model):
    return Specimen(model, padded_text)


def on_pairs(model):
    return Specimen(model, lambda: {**padded_text(), "decoder_input_ids": tokens(7)})


def on_pixels(model, side=32):
    return Specimen(model, lambda: {"pixel_values": images(side)})


def small_resnet():
    sizes = {"embedding_size": 16, "hidden_sizes": [16], "depths": [1]}
    return hf.ResNetConfig(**sizes, layer_type="basic", out_features=["stage1"])


@architecture("detection")
def detr():
    settings = {"backbone_config": small_resnet(), "num_queries": 6, "num_labels": 15}
    return on_pixels(build(hf.DetrForObjectDetection, **settings, **BOTH_HALVES))


@architecture("detection")
def yolos():
    sizes = {"image_size": [24, 24], "patch_size": 8, "num_detection_tokens": 6, "num_labels": 15}
    return on_pixels(build(hf.YolosForObjectDetection, **sizes, **LAYER))


@architecture("segmentation")
def segformer():
    stage = {"depths": [1], "sr_ratios": [2], "hidden_sizes": [16], "patch_sizes": [7]}
    stage |= {"strides": [4], "num_attention_heads": [2], "mlp_ratios": [2]}
    sizes = {"num_encoder_blocks": 1, "decoder_hidden_size": 16, "num_labels": 16}
    return on_pixels(build(hf.SegformerForSemanticSegmentation, **stage, **sizes))


@architecture("segmentation")
def upernet():
    head = {"hidden_size": 16, "pool_scales": [2, 3], "use_auxiliary_head": False, "num_labels": 16}
    model = build(hf.UperNetForSemanticSegmentation, backbone_config=small_resnet(), **head)
    return on_pixels(model)


@architecture("encoder")
def bert():
    return on_text(build(hf.BertForMaskedLM, **TEXT))


@architecture("encoder")
def deberta_v2():
    relative = {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]}
    return on_text(build(hf.DebertaV2Model, **TEXT, **relative))


@architecture("encoder")
def modernbert():
    layers = {**TEXT, "num_hidden_layers": 2, "cls_token_id": 1, "sep_token_id": 2}
    return on_text(build(hf.ModernBertModel, **layers, local_attention=4))


@architecture("encoder")
def convbert():
    return on_text(build(hf.ConvBertModel, **TEXT, embedding_size=32, conv_kernel_size=3))


@architecture("encoder")
def clip():
    vision = {**LAYER, "image_size": 16, "patch_size": 8}
    model = build(hf.CLIPModel, text_config=TEXT, vision_config=vision, projection_dim=16)
    return Specimen(model, lambda: {**padded_text(), "pixel_values": images(16)})


@architecture("decoder")
def gpt2():
    return on_text(build(hf.GPT2LMHeadModel, **SIZES, vocab_size=VOCABULARY, **SPECIAL_TOKENS))


@architecture("decoder")
def llama():
    return on_text(build(hf.LlamaForCausalLM, **GROUPED))


@architecture("decoder")
def gpt_neox():
    return on_text(build(hf.GPTNeoXForCausalLM, **TEXT))


@architecture("decoder")
def bloom():
    return on_text(build(hf.BloomForCausalLM, **SIZES, vocab_size=VOCABULARY))


@architecture("decoder")
def gemma2():
    return on_text(build(hf.Gemma2ForCausalLM, **GROUPED, sliding_window=4))


@architecture("decoder")
def mixtral():
    return on_text(build(hf.MixtralForCausalLM, **GROUPED, num_local_experts=4))


@architecture("encoder-decoder")
def t5():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4}
    return on_pairs(build(hf.T5ForConditionalGeneration, **sizes, vocab_size=VOCABULARY))


@architecture("encoder-decoder")
def bart():
    return on_pairs(build(hf.BartForConditionalGeneration, **BOTH_HALVES, vocab_size=VOCABULARY))


@architecture("audio")
def whisper():
    sizes = {"num_mel_bins": 16, "max_source_positions": 12, "max_target_positions": 16}
    text = {"vocab_size": VOCABULARY, "decoder_start_token_id": 1, **SPECIAL_TOKENS}
    model = build(hf.WhisperForConditionalGeneration, **BOTH_HALVES, **sizes, **text)
    return Specimen(
        model, lambda: {"input_features": torch.randn(3, 16, 24), "decoder_input_ids": tokens(7)}
    )


@architecture("audio")
def wav2vec2():
    features = {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
    positions = {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    model = build(hf.Wav2Vec2ForCTC, **LAYER, **features, **positions)
    return Specimen(model, lambda: {"input_values": torch.randn(3, 160)})


@architecture("audio")
def hifigan():
    upsampling = {"upsample_rates": [4], "upsample_kernel_sizes": [8]}
    blocks = {"resblock_kernel_sizes": [3], "resblock_dilation_sizes": [[1, 3]]}
    sizes = {"model_in_dim": 16, "upsample_initial_channel": 32, "initializer_range": 0.1}
    model = build(hf.SpeechT5HifiGan, **upsampling, **blocks, **sizes)
    return Specimen(model, lambda: (torch.randn(3, 12, 16),))


@architecture("recurrent")
def mamba():
    sizes = {"hidden_size": 16, "state_size": 4, "num_hidden_layers": 1}
    model = build(hf.MambaForCausalLM, **sizes, vocab_size=VOCABULARY)
    return Specimen(model, lambda: {"input_ids": tokens(4)})


@architecture("recurrent")
def rwkv():
    model = build(hf.RwkvModel, hidden_size=16, num_hidden_layers=2, vocab_size=VOCABULARY)
    model.blocks = model.blocks[:1]  # Its initialisation divides by one less than the depth.
    return Specimen(model, lambda: {"input_ids": tokens(3)})
