"""Embed two sets of labelled text with all-MiniLM-L6-v2, once, for `python -m benchmarks.vectors`.

It needs Debian's text, and packages that nothing else here does:

    apt-get install wordnet-base fortunes
    pip install onnxruntime 'tokenizers<0.23' huggingface_hub
    python benchmarks/vectors/embed.py /usr/share FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
# WordNet's numbers for acts, animals, artifacts, attributes, body parts, communication, food,
# places, people and plants.
KINDS_OF_NOUN = ("04", "05", "06", "07", "08", "10", "13", "15", "18", "20")
TOPICS = (
    "art", "computers", "definitions", "linux", "men-women", "politics", "science", "songs-poems",
    "work", "zippy",
)  # fmt: skip


def definitions(share):
    """WordNet's definitions of nouns, by their kind."""
    lines = (share / "wordnet/data.noun").read_text().splitlines()
    return [
        [line.partition("| ")[2] for line in lines if line[9:11] == kind and line[0] != " "]
        for kind in KINDS_OF_NOUN
    ]


def fortunes(share):
    """The sayings of the `fortune` program, by their topic. Many would fit several."""
    return [(share / "games/fortunes" / topic).read_text().split("\n%\n") for topic in TOPICS]


def embed(texts):
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_truncation(48)
    tokenizer.enable_padding()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)
    vectors = np.empty((len(texts), 384), np.float32)
    # Texts of about one length need little padding.
    for rows in np.array_split(np.argsort(list(map(len, texts))), len(texts) // 32):
        tokens = tokenizer.encode_batch([texts[row] for row in rows])
        ids = np.array([text.ids for text in tokens])
        mask = np.array([text.attention_mask for text in tokens])
        given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        vectors[rows] = (model.run(None, given)[0] * mask[..., None]).sum(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


if __name__ == "__main__":
    share, folder = map(Path, sys.argv[1:])
    for read, each in (definitions, 500), (fortunes, 300):
        rng, classes = np.random.default_rng(0), read(share)
        texts = [own[row] for own in classes for row in rng.permutation(len(own))[:each]]
        labels = np.repeat(range(len(classes)), each)
        np.savez(folder / read.__name__, vectors=embed(texts), labels=labels)
