"""The examples, on one server that was started as their docstrings say."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from torch import Tensor, nn

from tests.api.pictures import CLASSES, classifier, picture, top_labels
from tests.api.server import ForkedServer, error_of
from tests.api.triton.calls import grpc_stream, inputs_for, strings

EXAMPLES = Path(__file__).parents[3] / "examples"
TEXTS = ["a cat", "two small dogs chase a cat", "smörgås"]


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words = nn.Embedding(100, 8)

    def forward(self, input_ids: Tensor, attention_mask: Tensor):
        tokens = self.words(input_ids)
        scores = (tokens @ tokens.transpose(1, 2)).masked_fill(attention_mask[:, None] == 0, -1e9)
        return (scores.softmax(-1) @ tokens,)


class NextWord(nn.Module):
    """Its choice depends on every word so far."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words = nn.Embedding(9, 9)

    def forward(self, input_ids: Tensor):
        return (self.words(input_ids).cumsum(1) * 7).sin() - 9 * (torch.arange(9) < 2)


class Loudness(nn.Module):
    """Hears speech while a running mean of the volume is high."""

    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.zeros(1, 1))

    def forward(self, frame: Tensor, sample_rate: int):
        self.level = (self.level + frame.abs().mean(1, keepdim=True)) / 2
        return torch.sigmoid(40 * (self.level - 0.2))


@pytest.fixture(scope="module")
def tokenizer():
    trained = Tokenizer(models.WordLevel(unk_token="[UNK]"))
    trained.pre_tokenizer = pre_tokenizers.Whitespace()
    trained.train_from_iterator(TEXTS, trainers.WordLevelTrainer(special_tokens=["[PAD]", "[UNK]"]))
    return trained


@pytest.fixture(scope="module")
def server(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("examples")
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "classes.txt").write_text("\r\n".join(CLASSES), "utf-8-sig")
    arguments = []
    for name, module, example in [
        ("resnet", classifier(), "image_labels.py"),
        ("bert", Encoder(), "text_embeddings.py:processor"),
        ("gpt", NextWord(), "text_generation.py"),
        ("vad", Loudness(), "voice_detection.py"),
    ]:
        torch.jit.script(module).save(folder / f"{name}.pt")
        arguments += [f"{name}.pt", "--processor", f"{name}={EXAMPLES / example}"]
    env = {"LABELS": "classes.txt", "TOKENIZER": "tokenizer.json"}
    with ForkedServer(folder, *arguments, "--grpc-port=0", env=env, cwd=folder) as running:
        yield running


def process(server, name, session=None, **body):
    params = {"session": session} if session else {}
    return server.http.post(f"/v1/modules/{name}/methods/forward/process", params=params, **body)


def test_an_image_becomes_labels(server):
    answer = server.http.put("/predictions/resnet?top=3", content=picture()).json()
    scores = {each["label"]: each["score"] for each in answer}
    assert scores == pytest.approx(top_labels(picture(), 3), rel=1e-4)
    assert "not an image" in error_of(process(server, "resnet", content=b"cat"), 400)["message"]


def test_texts_become_embeddings_that_padding_does_not_change(server, tokenizer):
    embeddings = process(server, "bert", json={"texts": TEXTS}).json()["embeddings"]
    for text, embedding in zip(TEXTS, embeddings, strict=True):
        ids = torch.tensor([tokenizer.encode(text).ids])
        [tokens] = Encoder()(ids, torch.ones_like(ids))
        expected = nn.functional.normalize(tokens.mean(1))[0]
        torch.testing.assert_close(torch.tensor(embedding), expected)
    for body in (b'{"texts": []}', b'{"texts": [1]}', b"{"):
        error_of(process(server, "bert", content=body), 400)
    assert process(server, "bert", content=rb'{"texts": ["half \ud800"]}').is_success


def test_interleaved_streams_each_hear_what_one_whole_recording_would(server):
    volumes = np.repeat([0, 16384, 0], [4 * 512, 6 * 512, 6 * 512]).astype("<i2")
    recordings = [volumes, volumes[::-1].copy()]
    sessions = [server.http.post("/v1/modules/vad/sessions").json()["id"] for _ in recordings]
    answers = [[], []]
    for start in range(0, volumes.nbytes, 1501):  # An odd size splits frames, and samples too.
        for recording, session, heard in zip(recordings, sessions, answers, strict=True):
            chunk = recording.tobytes()[start : start + 1501]
            heard.append(process(server, "vad", session, content=chunk).json())
    for recording, heard in zip(recordings, answers, strict=True):
        model, frames = Loudness(), torch.tensor(recording).reshape(-1, 1, 512) / 32768
        expected = [model(frame, 16000).item() for frame in frames]
        probabilities = [each for answer in heard for each in answer["probabilities"]]
        assert probabilities == pytest.approx(expected, rel=1e-4)
    events = [event for answer in answers[0] for event in answer["events"]]
    assert events == [{"start": 4 * 0.032}, {"end": 11 * 0.032}]
    assert "needs a session" in error_of(process(server, "vad", content=b""), 400)["message"]


async def test_text_is_generated_token_by_token(server, tokenizer):
    ids, model = tokenizer.encode("a cat").ids, NextWord()
    for _ in range(6):
        ids.append(int(model(torch.tensor([ids]))[0, -1].argmax()))
    expected = [f" {tokenizer.id_to_token(each)}" for each in ids[2:]]
    async with server.client() as client:
        items = client.method("gpt").stream("a cat", max_tokens=6)
        assert [item["text"] async for item in items] == expected
    with grpc_stream(server) as (triton, next_reply):
        prompt = inputs_for(prompt=strings(b"a cat"))
        triton.async_stream_infer("gpt", prompt, parameters={"max_tokens": 6})
        assert [next_reply().as_numpy("text").item().decode() for _ in expected] == expected
    assert "empty" in error_of(process(server, "gpt", content=""), 400)["message"]


def test_forces_relax_a_molecule(server, capsys):
    runpy.run_path(EXAMPLES / "molecule_forces.py")["main"](server.url)
    assert "bonds of 0.957 and 0.957 angstroms at 104.5 degrees" in capsys.readouterr().out
