"""Small random-weight versions of well-known architectures give torch's answers."""

from unittest.mock import Mock

import pytest
import torch
import transformers
from torch import Tensor, nn

from jitserve.engine.backends.llvm import lowering
from jitserve.engine.prims.products import Matmul
from tests.oracle import assert_archive_follows_torch

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::UserWarning")

VOCABULARY = 50
ENCODER = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
}
ENCODER_DECODER = {
    "d_model": 16,
    **{f"{half}_layers": 1 for half in ("encoder", "decoder")},
    **{f"{half}_attention_heads": 2 for half in ("encoder", "decoder")},
    **{f"{half}_ffn_dim": 24 for half in ("encoder", "decoder")},
}
SPECIAL_TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_groups_follow_torch(module, *calls):
    report = assert_archive_follows_torch(module, *calls).forward.get_executor().report()
    assert any(group.runs for group in report.fusion_groups), report
    assert [group.last_decline for group in report.fusion_groups if group.declines] == []
    return report


def tokens(length):
    return torch.randint(3, VOCABULARY, (2, length))


def text():
    mask = torch.arange(7) < torch.tensor([[7], [4]])
    return {"input_ids": tokens(7), "attention_mask": mask.long()}


def image():
    return {"pixel_values": torch.randn(2, 3, 32, 32)}


def small_resnet():
    return transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"]
    )


def vit():
    config = transformers.ViTConfig(image_size=32, patch_size=8, **ENCODER)
    return transformers.ViTForImageClassification(config), image


def resnet():
    return transformers.ResNetForImageClassification(small_resnet()), image


def distilbert():
    sizes = {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24}
    config = transformers.DistilBertConfig(**sizes, **SPECIAL_TOKENS)
    return transformers.DistilBertForMaskedLM(config), text


def gpt2():
    sizes = {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 16}
    config = transformers.GPT2Config(use_cache=False, **sizes, **SPECIAL_TOKENS)
    return transformers.GPT2LMHeadModel(config), text


def t5():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(use_cache=False, **sizes, **SPECIAL_TOKENS)
    model = transformers.T5ForConditionalGeneration(config)
    return model, lambda: {**text(), "decoder_input_ids": tokens(3)}


def whisper():
    sizes = {"num_mel_bins": 8, "max_source_positions": 10, "max_target_positions": 8}
    config = transformers.WhisperConfig(
        use_cache=False, decoder_start_token_id=1, **sizes, **ENCODER_DECODER, **SPECIAL_TOKENS
    )
    model = transformers.WhisperForConditionalGeneration(config)
    return model, lambda: {"input_features": torch.randn(2, 8, 20), "decoder_input_ids": tokens(3)}


def wav2vec2():
    features = {"conv_dim": [8, 8], "conv_kernel": [10, 3], "conv_stride": [5, 2]}
    positions = {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    config = transformers.Wav2Vec2Config(**features, **positions, **ENCODER, **SPECIAL_TOKENS)
    return transformers.Wav2Vec2ForCTC(config), lambda: {"input_values": torch.randn(2, 200)}


def detr():
    config = transformers.DetrConfig(
        backbone_config=small_resnet(), num_queries=5, **ENCODER_DECODER
    )
    return transformers.DetrForObjectDetection(config), image


class Logits(nn.Module):
    """A model with positional arguments and a plain result, which tracing needs."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True))).logits


@pytest.mark.parametrize("build", [vit, resnet, distilbert, gpt2, t5, whisper, wav2vec2, detr])
def test_traced(build):
    model, make_inputs = build()
    example = make_inputs()
    module = Logits(model, list(example)).eval()
    traced = torch.jit.trace(module, tuple(example.values()), check_trace=False)
    report = assert_groups_follow_torch(traced, *(tuple(make_inputs().values()) for _ in range(2)))
    assert ([group.runs for group in report.fusion_groups], report.unfused) == ([5], [])


@pytest.mark.parametrize("family", ["Bert", "MPNet", "ModernBert"])
def test_a_text_classifier_skips_its_padding(family, monkeypatch):
    config = getattr(transformers, f"{family}Config")(
        **ENCODER | {"hidden_size": 64, "intermediate_size": 64}, **SPECIAL_TOKENS
    )
    model = getattr(transformers, f"{family}ForSequenceClassification")(config)
    traced = torch.jit.trace(Logits(model, list(text())).eval(), tuple(text().values()))
    prepared = Mock(wraps=lowering.prepared)
    monkeypatch.setattr(lowering, "prepared", prepared)
    assert_groups_follow_torch(traced, *(tuple(text().values()) for _ in range(2)))
    products = [x for x in prepared.call_args.args[0].terms() if isinstance(x.op, Matmul)]
    assert len(products[0].operands) == 3


@pytest.mark.parametrize("batch_first", [False, True])
def test_scripted_transformer(batch_first):
    model = nn.Transformer(16, 2, 2, 1, 24, batch_first=batch_first).eval()
    source, target = torch.randn(2, 5, 16), torch.randn(2, 3, 16)
    if not batch_first:
        source, target = source.transpose(0, 1), target.transpose(0, 1)
    is_padding = torch.arange(5) >= torch.tensor([[4], [2]])
    masks = None, model.generate_square_subsequent_mask(3), None, is_padding, None, is_padding
    assert_groups_follow_torch(torch.jit.script(model), (source, target), (source, target, *masks))


def test_the_encoders_padded_fast_path_is_compiled():
    layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True)
    model = torch.jit.script(nn.TransformerEncoder(layer, 2).eval())
    calls = [
        (torch.randn(2, 5, 16), None, torch.arange(5) >= torch.tensor(lengths)[:, None])
        for lengths in ([5, 2], [3, 4])
    ]
    report = assert_groups_follow_torch(model, *calls)
    assert any("aten::to_padded_tensor" in group.operators for group in report.fusion_groups)


class Tagger(nn.Module):
    """Runs a recurrent network on a padded batch, and again on the same batch packed."""

    def __init__(self, network):
        super().__init__()
        self.network = network(4, 6, num_layers=2, bidirectional=True, batch_first=True)

    def forward(self, x: Tensor, lengths: Tensor):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
        outputs, state = self.network(packed)
        return self.network(x), nn.utils.rnn.pad_packed_sequence(outputs, True), state


@pytest.mark.parametrize("network", [nn.LSTM, nn.GRU])
def test_scripted_recurrent_network(network):
    calls = [(torch.randn(3, steps, 4), torch.tensor([2, steps, 1])) for steps in (3, 20)]
    assert_groups_follow_torch(torch.jit.script(Tagger(network).eval()), *calls)


class GreedyDecoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 16)
        self.transformer = nn.Transformer(16, 2, 1, 1, 24, batch_first=True)
        self.head = nn.Linear(16, VOCABULARY)

    def forward(self, source: Tensor, max_length: int, stop: int):
        memory = self.transformer.encoder(self.embed(source))
        output = torch.ones(source.size(0), 1, dtype=torch.long)
        while output.size(1) < max_length:
            is_future = torch.ones(output.size(1), output.size(1), dtype=torch.bool).triu(1)
            states = self.transformer.decoder(self.embed(output), memory, is_future)
            best = self.head(states[:, -1]).argmax(-1, keepdim=True)
            output = torch.cat([output, best], 1)
            if bool((best == stop).any()):
                break
        return output


def test_scripted_greedy_decoding():
    model, source = GreedyDecoder().eval(), tokens(5)
    third_token = int(model(source, 8, -1)[0, 3])
    assert_groups_follow_torch(torch.jit.script(model), (source, 8, -1), (source, 8, third_token))
