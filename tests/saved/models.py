"""Writes `whyso.hmil` models and a call archive."""

import json
from unittest import mock

import numpy as np
import torch

from whyso import Explainer, hmil

PROMPT = "the code is walrus"
COMPLETION_METHOD = "whyso.llm.server.Server._post"
SERVER_URL = "http://127.0.0.1:1/v1"  # part of each archive key; nothing connects to it
DOCUMENTS = [
    {"id": index, "note": f"visit {index}", "events": [{"kind": "ab"[index % 2], "ms": index / 8}] * (index % 3)}
    for index in range(12)
]


def predict_documents(path):
    """Return the outputs, the predictions and the label key of the model that is saved at `path`."""
    model = hmil.load(path)
    outputs = model.predict(DOCUMENTS) if model.classes_ is None else model.predict_proba(DOCUMENTS)
    return {"outputs": outputs.tolist(), "predictions": model.predict(DOCUMENTS).tolist(), "label": model.label}


def write_hmil_models(output_directory):
    """Save a classifier and a regressor, and return `predict_documents` for each by its file name."""
    extractors = {"id": hmil.Number(), "note": hmil.NGram(2, 17)}
    options = {"extractors": extractors, "width": 4, "epochs": 3, "seed": 0}
    labelled_documents = [{**document, "risk": "high" if document["events"] else "low"} for document in DOCUMENTS]
    models = {
        "classifier.npz": hmil.fit(labelled_documents, "risk", **options),
        "regressor.npz": hmil.fit(DOCUMENTS, np.arange(len(DOCUMENTS)) / 8, **options),
    }
    for name, model in models.items():
        model.save(output_directory / name)
    return {name: predict_documents(output_directory / name) for name in models}


def build_language_model():
    """Return a small GPT-2 and its tokenizer. The weights are exact in float32, because archive keys hash them."""
    import tokenizers
    import transformers

    vocabulary = {word: index for index, word in enumerate(["<end>", *PROMPT.split()])}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<end>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>")
    sizes = {"vocab_size": len(vocabulary), "n_positions": 16, "n_embd": 4, "n_layer": 1, "n_head": 1}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    network = transformers.GPT2LMHeadModel(config)
    for parameter in network.parameters():
        weights = (torch.arange(parameter.numel()) * 7 % 11 - 5) / 8
        parameter.data.copy_(weights.view_as(parameter))
    return network.eval(), tokenizer


def attribute_prompt(archive_path, network, tokenizer):
    """Return the values of `PROMPT` for a local model and for a server, which share one archive."""
    from whyso import llm

    local_model = llm.Transformers(network, tokenizer, archive=archive_path)
    server = llm.Server(SERVER_URL, "model", retries=0, archive=archive_path)
    explainers = {
        "local": Explainer(local_model, output=llm.LogProb("walrus")),
        "server": Explainer(server, output=llm.Judged(len)),
    }
    return {name: explainer.attribute(PROMPT).values.tolist() for name, explainer in explainers.items()}


def create_completion(server, request_body, *arguments):
    """Return a chat completion response. This replaces `COMPLETION_METHOD`."""
    prompt = json.loads(request_body)["messages"][-1]["content"]
    content = "It is walrus." if "walrus" in prompt else "No idea"
    return json.dumps({"choices": [{"message": {"content": content}}]}).encode()


def write_archive(output_directory):
    """Write a call archive, and return `attribute_prompt` for it by its file name."""
    network, tokenizer = build_language_model()
    with mock.patch(COMPLETION_METHOD, create_completion):
        return {"archive.db": attribute_prompt(output_directory / "archive.db", network, tokenizer)}
